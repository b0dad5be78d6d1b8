"""Local files that a reader finds whole or not at all, even while several processes write them."""

import uuid
from collections.abc import Callable
from pathlib import Path


def put_whole(path: Path, make: Callable[[Path], object]) -> None:
    """`make` writes the file under the hidden name that it is given."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        make(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
