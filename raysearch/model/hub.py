"""From a hub name or a folder to a folder, without the network once the files are cached."""

import contextlib
import json
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

from raysearch.errors import UserError

_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model"]
# Older encoders, such as HuBERT and WavLM, have only the second, from which torch reads tensors and no code.
_WEIGHTS = {"model.safetensors": "model*.safetensors", "pytorch_model.bin": "pytorch_model*.bin"}


def model_folder(name: str, weights: bool = True) -> Path:
    """With `weights` off, only the configuration and the tokenizer are fetched."""
    path = Path(name).expanduser()
    if path.is_dir():
        if not _is_whole(path, weights):
            raise UserError(f"{path} is not a model folder: it needs config.json and its weights.")
        return path
    if name.startswith(("/", ".", "~")):
        raise UserError(f"The model folder {name} does not exist.")
    with contextlib.suppress(OSError, ValueError):
        cached = Path(snapshot_download(name, allow_patterns=_SETTINGS, local_files_only=True))
        if _is_whole(cached, weights):
            return cached
    try:
        with contextlib.nullcontext() if weights else disable_progress_bars():
            for pattern in _WEIGHTS.values():
                fetched = Path(snapshot_download(name, allow_patterns=_SETTINGS + [pattern] * weights))
                if _is_whole(fetched, weights):
                    break
    except Exception as error:  # the hub client has no common base for its errors and its HTTP library's
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"The model {name!r} is not a folder, and could not be downloaded: {cause}") from None
    if not _is_whole(fetched, weights):
        raise UserError(f"The model {name!r} has no config.json or no weights.")
    return fetched


def _is_whole(folder: Path, weights: bool) -> bool:
    def has(name: str) -> bool:
        index = folder / f"{name}.index.json"
        shards = json.loads(index.read_text())["weight_map"].values() if index.exists() else [name]
        return all((folder / shard).exists() for shard in set(shards))

    return (folder / "config.json").exists() and (not weights or any(map(has, _WEIGHTS)))


def weights_identity(folder: Path) -> list[str]:
    """Changes when the weights do: the hub names each file by its hash, and a user's files have times."""
    files = [path.resolve() for path in max((sorted(folder.glob(own)) for own in _WEIGHTS.values()), key=bool)]
    return [
        file.name if file.parent.name == "blobs" else f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}"
        for file in files
    ]
