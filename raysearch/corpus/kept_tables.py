"""Lasting copies of the tables that runs were given in memory.

Such a table is written to the cache, which may be deleted, and has no other source. Its run folder cannot hold it,
because a run keeps only the columns that it uses.
"""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from raysearch.atomic_files import write_atomically
from raysearch.data_folder import data_root
from raysearch.features.cache import cache_root

TABLES = "tables-1"
_IN_A_CACHE = re.compile(rf".*/({TABLES}/[0-9a-f]{{32}}(?:/[^/]+\.parquet)?)")


def is_from_memory(table: Path) -> bool:
    """Return whether this file is raysearch's copy of a table that was given in memory."""
    return any(table.resolve().is_relative_to((root / TABLES).resolve()) for root in (cache_root(), data_root()))


def keep_tables(manifests: Sequence[str]) -> None:
    """Make a lasting copy of each manifest that lies in the cache. The others are the user's files, and need none."""
    cache = cache_root().resolve()
    for manifest in map(Path, filter(_IN_A_CACHE.fullmatch, manifests)):
        if not manifest.resolve().is_relative_to(cache / TABLES):
            continue
        for file in manifest.glob("*.parquet") if manifest.is_dir() else [manifest]:
            kept = data_root() / file.resolve().relative_to(cache)
            if file.is_file() and not kept.is_file():
                _link_or_copy(file, kept)


def present_place(manifest: Path) -> Path:
    """Return the path of the lasting copy if the table has left the cache, and otherwise the path as it is."""
    match = _IN_A_CACHE.fullmatch(str(manifest))
    if match is None or os.path.lexists(manifest):
        return manifest
    kept = data_root() / match[1]
    return kept if kept.exists() else manifest


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        write_atomically(target, lambda partial: os.link(source, partial))
    except OSError:  # they are on different disks
        write_atomically(target, lambda partial: shutil.copyfile(source, partial))
