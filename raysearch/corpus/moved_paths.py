"""Paths that were written on another machine, or before a corpus was moved."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from raysearch.corpus.problems import Problem
from raysearch.errors import UserError


def by_its_tail(file: str, folders: Iterable[Path]) -> str:
    """The longest end of the path that is a file in one of the folders. Else it counts from the first."""
    parts, folders = file.split("/"), list(folders)
    tails = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders)
    whole = folders[0] / file
    return str(whole if whole.is_file() else next((tail for tail in tails if tail.is_file()), whole))


class AudioFinder:
    """A path counts from the manifest's folder. A file that is not there is looked for, and that is said."""

    def __init__(self, folder: Path, root: str | None) -> None:
        self._folder, self._roots = folder, [Path(root)] if root else []
        self._usual = [own for own in (folder / "clips", folder / "Audios", folder.parent / "Audios") if own.is_dir()]
        self._found: dict[str, str] = {}  # each file that was looked for and found, and the path that was listed

    def find(self, file: str) -> str:
        file = str(Path(file).expanduser()) if file.startswith("~/") else file
        is_whole = bool(re.match(r"/|[A-Za-z]:/|\{|\$", file))  # or it begins with a placeholder, as SpeechBrain's do
        listed = os.path.normpath(file if is_whole else f"{self._folder}/{file}")
        if not (is_whole or self._roots or self._usual) or os.path.lexists(listed):
            return listed
        if is_whole:
            found = by_its_tail(file, [*self._roots, self._folder, *self._usual, self._folder.parent])
        else:
            found = by_its_tail(file, self._roots or self._usual)
        if not Path(found).is_file():
            return listed
        if self._found.setdefault(found := os.path.normpath(found), file) != file:
            raise UserError(
                f"{file} and {self._found[found]} are both missing, and end like {found}. "
                "Set data.root to the folder that has the audio in its own folders."
            )
        return found

    def fallbacks(self) -> list[Problem]:
        if not self._found:
            return []
        found, listed = next(iter(self._found.items()))
        message = f"{len(self._found)} audio files were found by the ends of their paths, such as {listed} at {found}."
        return [Problem("moved_audio", message, list(self._found))]
