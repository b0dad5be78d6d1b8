"""Hugging Face datasets: Parquet with its audio inside and its labels as numbers, and names on the hub."""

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

# As the hub's own file system reads it: a slash in a revision is written %2F, but for the hub's special ones.
_ADDRESS = re.compile(r"([\w.-]+/[\w.-]+)(?:@(refs/convert/\w+|refs/pr/\d+|[^/]+))?(?:/(.*))?")
EMBEDDED = "embedded-1"  # the cache's folder for clips from inside Parquet files


def unpacked_place(content_hash: str) -> Path:
    return cache_root() / EMBEDDED / content_hash


def _unpacked(audio: dict[str, Any] | None) -> str | None:
    """The clip as a file in the cache, named by its content."""
    if not audio or not (content := audio["bytes"]):
        return audio.get("path") if audio else None
    path = unpacked_place(hashlib.blake2b(content, digest_size=16).hexdigest())
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, lambda partial: partial.write_bytes(content))
    return str(path)


def column_reader(schema: pa.Schema, name: str) -> Callable[[Any], Any]:
    kind = schema.field(name).type
    if pa.types.is_struct(kind) and "bytes" in kind.names:
        return _unpacked
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    feature = features.get(name)
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return dict(enumerate(feature["names"])).get  # -1 stands for no label
    return lambda value: value


def downloaded(address: str) -> Path:
    """`hf://datasets/OWNER/NAME`, perhaps with `@REVISION`, and perhaps a folder in it."""
    if not (match := _ADDRESS.fullmatch(address.removeprefix(DATASETS))):
        raise UserError(f"{address} is no dataset's address. Write {DATASETS}OWNER/NAME, perhaps with @REVISION.")
    name, revision, inner = match.groups("")
    try:
        from huggingface_hub import constants, snapshot_download

        at = unquote(revision) or None
        return Path(snapshot_download(name, repo_type="dataset", revision=at, allow_patterns=f"{inner}*")) / inner
    except Exception as error:  # the hub client has no common base for its errors and its HTTP library's
        if is_disk_full(error):
            raise DiskFull.at(constants.HF_HUB_CACHE, error) from None
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{address} could not be downloaded: {cause}") from None
