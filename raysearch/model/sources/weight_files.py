"""Which files of a model's folder hold its weights, and their fingerprints."""

import functools
import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from raysearch.errors import ModelUnavailable
from raysearch.model.sources.metadata_cache import recall, remember

INDEX = ".index.json"
# In transformers' order of preference. HuBERT and WavLM have only the last two, from which torch reads tensors and
# no code.
_ENTRIES = ("model.safetensors", f"model.safetensors{INDEX}", "pytorch_model.bin", f"pytorch_model.bin{INDEX}")


def is_safetensors(file: str) -> bool:
    return ".safetensors" in file


def _inside(folder: Path, name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ModelUnavailable(f"The model in {folder} names {name!r} as its weights, which is not inside it.")
    return name


def entries(folder: Path) -> Sequence[str]:
    """Return the files that could be the weights, or their index."""
    named = json.loads((folder / "config.json").read_bytes()).get("transformers_weights")
    return [_inside(folder, named)] if named else _ENTRIES


def shards(folder: Path, entry: str) -> list[str]:
    if not entry.endswith(INDEX):
        return [entry]
    return sorted({_inside(folder, name) for name in json.loads((folder / entry).read_bytes())["weight_map"].values()})


def first_complete_entry(folder: Path, candidates: Sequence[str]) -> list[str]:
    """Return the files of the first entry whose files are all in the folder, or an empty list."""
    for entry in candidates:
        if (folder / entry).is_file():
            files = shards(folder, entry)
            if all((folder / file).is_file() for file in files):
                return files
    return []


def state_of(path: Path) -> str:
    """Return a text that changes whenever the file is written, even by a copy that keeps its size and its time."""
    stat = path.stat()
    return f"{path.resolve()} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


@functools.cache
def _sha256(path: Path, state: str) -> str:
    if not (digest := recall(["sha256", state])):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        remember(["sha256", state], digest)
    return digest


def fingerprints(folder: Path, files: Sequence[str]) -> dict[str, str]:
    """Return each file's SHA-256, which is the hash that the hub gives without a download. A file is read once."""
    with ThreadPoolExecutor(4) as pool:
        digests = pool.map(lambda file: _sha256(folder / file, state_of(folder / file)), files)
        return dict(zip(files, digests, strict=True))
