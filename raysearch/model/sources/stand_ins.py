"""An export is shared, so a stand-in takes the place of a local model's path. Only this machine can tell what for."""

import hashlib
from pathlib import Path

from raysearch.model.sources.remembered import recall, remember

_PREFIX = "./local-model-"  # a folder to every reader, so that none asks the hub for it


def is_stand_in(name: str) -> bool:
    return name.startswith(_PREFIX)


def stand_in(name: str) -> str:
    """A name on the hub stays as it is."""
    if is_stand_in(name) or not (name.startswith(("/", ".", "~")) or Path(name).is_dir()):
        return name
    found = _PREFIX + hashlib.blake2b(name.encode(), digest_size=6).hexdigest()
    remember(["stand-in", found], name)
    return found


def stood_for(name: str) -> str:
    """On another machine, it stays a stand-in."""
    return (is_stand_in(name) and recall(["stand-in", name])) or name
