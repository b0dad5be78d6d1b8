"""Finding audio whose paths were written on another machine, or before the corpus was moved."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from raysearch.corpus.problems import Problem
from raysearch.corpus.values.spellings import fold
from raysearch.errors import UserError

_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")  # which Label Studio puts before a file's name


def in_any_case(path: Path) -> Path | None:
    """Find a path in any case and in either Unicode form, since Windows and macOS may spell it differently."""
    if os.access(path, os.F_OK):  # unlike `exists`, this accepts a name that is too long
        return path
    folder = in_any_case(path.parent) if path.parent != path else None
    if folder is None or not folder.is_dir() or not os.access(folder, os.R_OK):
        return None
    matches = names_in(folder, folder.stat().st_mtime_ns).get(fold(path.name), [])
    return folder / matches[0] if len(matches) == 1 else None


@functools.lru_cache(maxsize=64)
def names_in(folder: Path, modified_ns: int) -> dict[str, list[str]]:
    """List a folder's entries by their lower-case name.

    One wrong folder may be asked for by every row, so the result is cached. `modified_ns` only keys that cache.
    """
    names: dict[str, list[str]] = {}
    for entry in folder.iterdir():
        names.setdefault(fold(entry.name), []).append(entry.name)
    return names


def find_by_tail(file: str, folders: Iterable[Path]) -> str:
    """Find a file in one of the folders, by dropping as few leading parts of its path as possible.

    If there is no such file, return the path relative to the first folder.
    """
    folders = list(folders)
    as_listed = folders[0] / file
    if as_listed.is_file():
        return str(as_listed)
    for spelling in dict.fromkeys((file, _UPLOAD_PREFIX.sub("", file))):
        parts = spelling.split("/")
        for start in range(len(parts)):
            for folder in folders:
                candidate = in_any_case(folder.joinpath(*parts[start:]))
                if candidate and candidate.is_file():
                    return str(candidate)
    return str(as_listed)


class AudioFinder:
    """Resolves a manifest's audio paths against its folder, and searches for the files that are not there."""

    def __init__(self, folder: Path, root: str | None) -> None:
        self._folder = folder
        self._roots = [Path(root)] if root else []
        usual_folders = (folder / "clips", folder / "Audios", folder.parent / "Audios")
        self._usual_folders = [path for path in usual_folders if path.is_dir()]
        self._moved: dict[str, str] = {}  # for each file that a search found, the path that the manifest lists

    def find(self, file: str) -> str:
        """Return where the file is, or the listed path if it is nowhere.

        Raises `UserError` if two listed paths lead to the same moved file.
        """
        if file.startswith("~/"):
            file = str(Path(file).expanduser())
        # A path that begins with a placeholder, as SpeechBrain's do, counts as absolute too.
        is_absolute = bool(re.match(r"/|[A-Za-z]:/|\{|\$", file))
        listed = os.path.normpath(file if is_absolute else f"{self._folder}/{file}")
        can_search = is_absolute or self._roots or self._usual_folders
        if not can_search or os.path.lexists(listed) or in_any_case(Path(listed)):
            return listed
        if is_absolute:
            match = find_by_tail(file, [*self._roots, self._folder, *self._usual_folders, self._folder.parent])
        else:
            match = find_by_tail(file, self._roots or self._usual_folders)
        if not Path(match).is_file():
            return listed
        match = os.path.normpath(match)
        first_listed = self._moved.setdefault(match, file)
        if first_listed != file:
            raise UserError(
                f"{file} and {first_listed} are both missing, and end like {match}. "
                "Set data.root to the folder that has the audio in its own folders."
            )
        return match

    def fallbacks(self) -> list[Problem]:
        """Return a note for the user if any file was found by searching."""
        if not self._moved:
            return []
        actual, listed = next(iter(self._moved.items()))
        message = f"{len(self._moved)} audio files were found by the ends of their paths, such as {listed} at {actual}."
        return [Problem("moved_audio", message, list(self._moved))]
