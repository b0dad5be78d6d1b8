"""Hugging Face datasets: downloading them, and reading Parquet files with embedded audio and numbered labels."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from raysearch.atomic_files import write_atomically
from raysearch.errors import DiskFull, UserError, is_disk_full
from raysearch.features.cache import cache_root
from raysearch.remote import DATASETS

# This follows the hub's file system: a slash in a revision is written %2F, except in the hub's special revisions.
_ADDRESS = re.compile(r"([\w.-]+/[\w.-]+)(?:@(refs/convert/\w+|refs/pr/\d+|[^/]+))?(?:/(.*))?")
EMBEDDED = "embedded-1"  # the cache's folder for clips from inside Parquet files


def unpacked_place(content_hash: str) -> Path:
    """Return the path in the cache of an embedded clip with this hash."""
    return cache_root() / EMBEDDED / content_hash


def _unpacked(audio: dict[str, Any] | None) -> str | None:
    """Write an embedded clip to the cache, and return its path. A cell without bytes gives the path that it states."""
    if not audio:
        return None
    content = audio["bytes"]
    if not content:
        return audio.get("path")
    path = unpacked_place(hashlib.blake2b(content, digest_size=16).hexdigest())
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, lambda partial: partial.write_bytes(content))
    return str(path)


def column_reader(schema: pa.Schema, name: str) -> Callable[[Any], Any]:
    """Return a function that converts the column's values: audio to a path, and a label's number to its name."""
    kind = schema.field(name).type
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        return _unpacked
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    feature = features.get(name)
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return dict(enumerate(feature["names"])).get  # -1 stands for no label
    return lambda value: value


def downloaded(address: str) -> Path:
    """Download `hf://datasets/OWNER/NAME[@REVISION][/FOLDER]`, and return its local path."""
    if not (match := _ADDRESS.fullmatch(address.removeprefix(DATASETS))):
        raise UserError(f"{address} is no dataset's address. Write {DATASETS}OWNER/NAME, perhaps with @REVISION.")
    name, revision, inner = match.groups("")
    try:
        from huggingface_hub import constants, snapshot_download

        snapshot = snapshot_download(
            name, repo_type="dataset", revision=unquote(revision) or None, allow_patterns=f"{inner}*"
        )
        return Path(snapshot) / inner
    except Exception as error:  # the hub client has no common base for its errors and its HTTP library's
        if is_disk_full(error):
            raise DiskFull.at(constants.HF_HUB_CACHE, error) from None
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{address} could not be downloaded: {cause}") from None
