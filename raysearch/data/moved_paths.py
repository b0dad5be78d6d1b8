"""Paths that were written on another machine, or before a corpus was moved."""

from collections.abc import Iterable
from pathlib import Path


def by_its_tail(file: str, folders: Iterable[Path]) -> str:
    """The longest end of the path that is a file in one of the folders. Else it counts from the first."""
    parts, folders = file.split("/"), list(folders)
    tails = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders)
    whole = folders[0] / file
    return str(whole if whole.is_file() else next((tail for tail in tails if tail.is_file()), whole))
