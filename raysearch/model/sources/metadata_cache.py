"""What this machine has already found out about models. A note that is lost or cannot be written costs only time."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

from raysearch.atomic_files import write_atomically
from raysearch.features.cache import cache_root


def _path(question: list[Any]) -> Path:
    return cache_root() / "models-2" / hashlib.blake2b(json.dumps(question).encode(), digest_size=16).hexdigest()


def recall(question: list[Any]) -> Any:
    """None if there is no answer yet."""
    try:
        return json.loads(_path(question).read_text())
    except (OSError, ValueError):
        return None


def remember(question: list[Any], answer: object) -> None:
    with contextlib.suppress(OSError):
        write_atomically(_path(question), lambda partial: partial.write_text(json.dumps(answer)))
