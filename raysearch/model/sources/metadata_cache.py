"""A cache of what this machine has found out about models. An entry that is lost or unwritable costs only time."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from raysearch.atomic_files import write_atomically
from raysearch.features.cache import cache_root


def _path(key: list[Any]) -> Path:
    return cache_root() / "models-2" / hashlib.blake2b(json.dumps(key).encode(), digest_size=16).hexdigest()


def recall(key: list[Any]) -> Any:
    """Return the value that is cached under that key, or None."""
    try:
        return json.loads(_path(key).read_text())
    except (OSError, ValueError):
        return None


def remember(key: list[Any], value: object) -> None:
    """Cache a value. Both it and its key must be something that JSON can hold."""
    with contextlib.suppress(OSError):
        write_atomically(_path(key), lambda partial: partial.write_text(json.dumps(value)))
