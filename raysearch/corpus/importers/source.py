"""The folder that an importer is given, and what the user adds to it."""

import functools
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.tables.reading import read_table
from raysearch.errors import UserError
from raysearch.features.audio import EXTENSIONS


def read_genders(path: str | Path) -> dict[str, str]:
    """Read a `speaker,gender` table, and return each gender by the speaker's name in lower case."""
    table = read_table(path, ("speaker", "gender"), {name: vocabulary.HEADERS[name] for name in ("speaker", "gender")})
    table.require_filled("speaker")
    genders: dict[str, str] = {}
    rows = zip(table.columns["speaker"], vocabulary.tidy(table, "gender"), strict=True)
    for row, (speaker, gender) in enumerate(rows):
        if genders.setdefault(vocabulary.fold(speaker), gender) != gender:
            raise table.error(row, f"{speaker} is {gender or 'unknown'} here, and something else above.")
    return genders


def _walk(folder: Path) -> list[Path]:
    """Return every file under the folder, following links, except hidden ones and the stubs that macOS leaves."""
    files = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name != "__MACOSX" and name[0] != ".")
        files += [Path(parent, name) for name in sorted(names) if name[0] != "."]
    return files


@dataclass
class Source:
    folder: Path
    genders: dict[str, str] = field(default_factory=dict)
    audio_folder: Path | None = None  # where the clips are, if not beside their tables
    fold: int = 1
    language: str | None = None
    published_splits: bool = False
    notes: list[str] = field(default_factory=list)  # for the user
    known_speakers: set[str] = field(default_factory=set)  # those of `genders` that the corpus has

    def __post_init__(self) -> None:
        for folder in filter(None, (self.folder, self.audio_folder)):
            if not folder.is_dir():
                raise UserError(f"{folder} is not a folder. Give the folder that the corpus was unpacked into.")

    @functools.cached_property
    def _files(self) -> list[Path]:
        return _walk(self.folder)

    @functools.cached_property
    def _files_but_audio(self) -> list[Path]:
        return [path for path in self._files if path.suffix.lower() not in (*EXTENSIONS, ".flv", ".avi")]

    @functools.cached_property
    def clips(self) -> dict[str, list[Path]]:
        """The audio files, by their name in lower case and without its extension."""
        clips = defaultdict(list)
        for path in _walk(self.audio_folder) if self.audio_folder else self._files:
            if path.suffix.lower() in EXTENSIONS:
                clips[path.stem.lower()].append(path)
        for paths in clips.values():  # a lossless copy comes first
            paths.sort(key=lambda path: EXTENSIONS.index(path.suffix.lower()))
        return dict(clips)

    def files(self, pattern: str) -> list[Path]:
        """Return the files, other than audio, whose name matches a regular expression."""
        return [path for path in self._files_but_audio if re.fullmatch(pattern, path.name, re.IGNORECASE)]

    def clip(self, stem: str, *within: tuple[str, ...]) -> Path | None:
        """Return the clip of this name, or None. For each tuple in `within`, it must lie under a folder named in it."""
        candidates = self.clips.get(stem.lower(), [])
        return next((path for path in candidates if all(self.is_within(path, names) for names in within)), None)

    def is_within(self, path: Path, names: tuple[str, ...]) -> bool:
        """Return whether one of the three folders nearest above the path has one of these names.

        Folders above the corpus' own do not count, since one may be called `test` for any reason.
        """
        inside = path.parent.relative_to((self.audio_folder or self.folder).parent).parts
        return any(part.lower() in names for part in inside[-3:])

    def gender(self, speaker: str, default: str = "") -> str:
        """Return the speaker's gender from the user's table, or else `default`.

        The table may name a speaker as the corpus does (`03`), or as the manifest does (`emodb-03`).
        """
        for name in map(vocabulary.fold, (speaker, speaker.partition("-")[2])):
            if name in self.genders:
                self.known_speakers.add(name)
                return self.genders[name]
        return default

    def not_found(self, what: str) -> UserError:
        return UserError(f"Found no {what} under {self.folder}. Is it the right folder, and the right format?")
