"""From a hub name or a folder to a folder, without the network once the files are cached."""

import contextlib
import json
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

from raysearch.errors import UserError

_SETTINGS = ["*.json", "*.txt", "*.jinja", "*.model"]
_WEIGHTS = ["model*.safetensors"]


def model_folder(name: str, weights: bool = True) -> Path:
    """With `weights` off, only the configuration and the tokenizer are fetched."""
    path = Path(name).expanduser()
    if path.is_dir():
        if not _is_whole(path, weights):
            raise UserError(f"{path} is not a model folder: it needs config.json and weights in safetensors.")
        return path
    if name.startswith(("/", ".", "~")):
        raise UserError(f"The model folder {name} does not exist.")
    patterns = _SETTINGS + (_WEIGHTS if weights else [])
    with contextlib.suppress(OSError, ValueError):
        cached = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        if _is_whole(cached, weights):
            return cached
    try:
        with contextlib.nullcontext() if weights else disable_progress_bars():
            fetched = Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the hub client has no common base for its errors and its HTTP library's
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"The model {name!r} is not a folder, and could not be downloaded: {cause}") from None
    if not _is_whole(fetched, weights):
        raise UserError(f"The model {name!r} has no config.json or no weights in safetensors.")
    return fetched


def _is_whole(folder: Path, weights: bool) -> bool:
    needed = {"config.json"}
    if weights:
        index = folder / "model.safetensors.index.json"
        needed |= set(json.loads(index.read_text())["weight_map"].values()) if index.exists() else {"model.safetensors"}
    return all((folder / name).exists() for name in needed)


def weights_identity(folder: Path) -> list[str]:
    """Changes when the weights do: the hub names each file by its hash, and a user's files have times."""
    files = [path.resolve() for path in sorted(folder.glob("model*.safetensors"))]
    return [
        file.name if file.parent.name == "blobs" else f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}"
        for file in files
    ]
