"""Finding audio whose paths were written on another machine, or before the corpus was moved."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from raysearch.corpus.problems import Problem
from raysearch.errors import UserError


def find_by_tail(file: str, folders: Iterable[Path]) -> str:
    """Find a file in one of the folders, by dropping as few leading parts of its path as possible.

    If there is no such file, return the path relative to the first folder.
    """
    folders = list(folders)
    as_listed = folders[0] / file
    if as_listed.is_file():
        return str(as_listed)
    parts = file.split("/")
    for start in range(len(parts)):
        for folder in folders:
            candidate = folder.joinpath(*parts[start:])
            if candidate.is_file():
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
        if not can_search or os.path.lexists(listed):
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
