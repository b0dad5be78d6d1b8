"""Local files that a reader finds whole or not at all, even while several processes write them, and their names."""

import contextlib
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from raysearch.errors import DiskFull, is_disk_full


@contextlib.contextmanager
def writing_to(place: str | Path) -> Iterator[None]:
    """Within the block, turn the system's error for a full disk, which names no file, into a `DiskFull`."""
    try:
        yield
    except DiskFull:
        raise
    except OSError as error:
        if is_disk_full(error):
            raise DiskFull.at(place, error) from None
        raise


def write_atomically(path: Path, make: Callable[[Path], object]) -> None:
    """Write a file whole or not at all. `make` writes it under the hidden name it is given, and it is then renamed."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            make(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def replace_whole(path: Path, content: bytes) -> None:
    """Replace one of the user's files atomically. A link is followed, and a private file stays private."""
    target = path.resolve()

    def make(partial: Path) -> None:
        partial.touch()
        if target.exists():
            shutil.copymode(target, partial)
        partial.write_bytes(content)

    write_atomically(target, make)


def file_name(text: str) -> str:
    """Return a file name for the text that is readable, safe in any store, and different for different texts."""
    readable = re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")[:60]
    return f"{readable}-{zlib.crc32(text.encode()):08x}"
