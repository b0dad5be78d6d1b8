"""Placeholders for the paths of local models.

An export is shared with others, so it names a local base model by a placeholder and not by its path. Only the machine
that made the export can resolve the placeholder.
"""

import contextlib
import hashlib
import os
from pathlib import Path

from raysearch.atomic_files import file_name, replace_whole
from raysearch.data_folder import data_root
from raysearch.model.sources.metadata_cache import recall

_PREFIX = "./local-model-"  # every reader takes this for a folder, so none asks the hub for it


def is_placeholder(name: str) -> bool:
    return name.startswith(_PREFIX)


def placeholder_for(name: str) -> str:
    """Return the placeholder for a local folder, and record what it means. A hub name is returned as it is."""
    if is_placeholder(name) or not (name.startswith(("/", ".", "~")) or Path(name).is_dir()):
        return name
    placeholder = _PREFIX + hashlib.blake2b(name.encode(), digest_size=6).hexdigest()
    with contextlib.suppress(OSError):  # the export then needs --set, as it does on any other machine
        replace_whole(_record_path(placeholder), os.fsencode(name))
    return placeholder


def resolve_placeholder(name: str) -> str:
    """Return the folder that a placeholder means. Any other name, or another machine's, is returned as it is."""
    if not is_placeholder(name):
        return name
    with contextlib.suppress(OSError):
        return os.fsdecode(_record_path(name).read_bytes())
    folder = recall(["stand-in", name])  # an entry in the metadata cache is copied to where it lasts
    if folder:
        placeholder_for(folder)
    return folder or name


def _record_path(name: str) -> Path:
    return data_root() / "model-folders-1" / file_name(name)
