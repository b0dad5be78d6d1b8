"""An export is shared, so a stand-in takes the place of a local model's path. Only this machine can tell what for."""

import contextlib
import hashlib
import os
from pathlib import Path

from raysearch.atomic_files import replace_whole
from raysearch.data_folder import data_root
from raysearch.model.sources.metadata_cache import recall
from raysearch.runs.store import file_name

_PREFIX = "./local-model-"  # a folder to every reader, so that none asks the hub for it


def is_stand_in(name: str) -> bool:
    return name.startswith(_PREFIX)


def placeholder_for(name: str) -> str:
    """A name on the hub stays as it is."""
    if is_stand_in(name) or not (name.startswith(("/", ".", "~")) or Path(name).is_dir()):
        return name
    found = _PREFIX + hashlib.blake2b(name.encode(), digest_size=6).hexdigest()
    with contextlib.suppress(OSError):  # the export then needs --set, as it does on any other machine
        replace_whole(_note_of(found), os.fsencode(name))
    return found


def resolve_placeholder(name: str) -> str:
    """On another machine, it stays a stand-in."""
    if not is_stand_in(name):
        return name
    with contextlib.suppress(OSError):
        return os.fsdecode(_note_of(name).read_bytes())
    folder = recall(["stand-in", name])  # a note in the cache, which is given a lasting copy
    if folder:
        placeholder_for(folder)
    return folder or name


def _note_of(name: str) -> Path:
    return data_root() / "model-folders-1" / file_name(name)
