"""The utterance: one clip with its label and attributes."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from raysearch.corpus.values.bands import column_of, group_of
from raysearch.fairness.cells import Cells
from raysearch.features.samples import Mix

if TYPE_CHECKING:
    from raysearch.config.sections import Data


SPLITS = ("train", "dev", "test")
NO_LANGUAGE = "all"


class Window(NamedTuple):
    """A part of a recording that a model hears at once."""

    first: int  # sample
    length: int  # in samples
    digest: str


@dataclass(slots=True)
class Utterance:
    """An empty string is an unknown value."""

    id: str
    audio: str
    label: str
    gender: str = ""
    language: str = NO_LANGUAGE
    speaker: str = ""
    split: str = ""
    transcript: str = ""
    attributes: dict[str, str] = field(default_factory=dict)  # the manifest's other columns
    digest: str = ""  # of the decoded audio, once it is checked
    seconds: float = 0.0
    start: float = 0.0  # of its stretch of the recording, in seconds
    end: float | None = None  # once it is checked, `seconds` gives its length
    fold: int = 0  # from 1, where `data.folds` is set and the utterance is outside the test split
    mix: Mix | int | None = None  # the one channel that it is, from 0, or a downmix of its own
    windows: tuple[Window, ...] | None = None  # empty if it has no speech. Until they are found, it is heard whole
    cut_from: tuple[Utterance, int] | None = None  # if it is itself a window: the recording, and the first sample

    @property
    def place(self) -> str:
        """Where its audio is, for people."""
        at = f" at {self.start:g} s" if self.start or self.end else ""
        return self.audio + at + ("" if self.channel is None else f", channel {self.channel}")

    @property
    def channel(self) -> int | None:
        return self.mix if isinstance(self.mix, int) else None

    def value(self, column: str) -> str:
        """Of a column, or its band if the name has cuts, as `age:30,50` does."""
        if column in COLUMNS:
            return str(getattr(self, column))
        if column in self.attributes or column_of(column) == column:
            return self.attributes.get(column, "")
        return group_of(column, self.value(column_of(column)))

    def key(self, columns: Sequence[str]) -> str:
        """Its value in an intersection of columns; unknown if any part is."""
        return intersection([self.value(column) for column in columns])


COLUMNS = ("id", "audio", "label", "gender", "language", "speaker", "split", "transcript")


def intersection(parts: Sequence[str]) -> str:
    return " & ".join(parts) if all(parts) else ""


def cells_of(utterances: Sequence[Utterance], data: Data) -> Cells:
    strata = [utterance.key(data.stratum) or "unknown" for utterance in utterances]
    return Cells.of(strata, [utterance.key(data.group) for utterance in utterances])


def in_split(utterances: Sequence[Utterance], split: str) -> list[Utterance]:
    return [utterance for utterance in utterances if utterance.split == split]


def judging(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Those that dev figures are measured on: the dev split, or all folds together."""
    return [utterance for utterance in utterances if utterance.fold] or in_split(utterances, "dev")


def cross_validated(utterances: Sequence[Utterance]) -> list[Utterance]:
    """All that are outside the test split. Those that dev figures are measured on come first."""
    return [*judging(utterances), *(u for u in in_split(utterances, "train") if not u.fold)]


def is_unseen(utterances: Sequence[Utterance]) -> list[bool]:
    """For each utterance of the test split: whether its audio is in neither train nor dev."""
    seen = {utterance.digest for utterance in utterances if utterance.split != "test"} - {""}
    return [utterance.digest not in seen for utterance in in_split(utterances, "test")]


def unseen(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Those of the test split that can test a model."""
    return list(itertools.compress(in_split(utterances, "test"), is_unseen(utterances)))


def columns_of(utterances: Sequence[Utterance]) -> dict[str, list[str]]:
    """The manifest's columns, its other attributes included."""
    extra = dict.fromkeys(name for utterance in utterances for name in utterance.attributes)
    return {name: [utterance.value(name) for utterance in utterances] for name in (*COLUMNS, *extra)}


def to_arrow(utterances: Sequence[Utterance]) -> pa.Table:
    clips = {"_digest": [u.digest for u in utterances], "_seconds": [u.seconds for u in utterances]}
    folds = {"_fold": [u.fold for u in utterances]} if any(u.fold for u in utterances) else {}
    starts = {"_start": [u.start for u in utterances]} if any(u.start for u in utterances) else {}
    sides = {"_channel": [u.channel for u in utterances]} if any(u.channel is not None for u in utterances) else {}
    windows = {"_windows": [json.dumps(u.windows) for u in utterances]} if any(u.windows for u in utterances) else {}
    return pa.table({**columns_of(utterances), **clips, **folds, **starts, **sides, **windows})


def _stored_windows(text: str) -> tuple[Window, ...] | None:
    stored = json.loads(text)
    return None if stored is None else tuple(Window(*window) for window in stored)


def from_arrow(table: pa.Table) -> list[Utterance]:
    return [
        Utterance(
            **{name: row.pop(name) for name in COLUMNS},
            digest=row.pop("_digest"),
            seconds=row.pop("_seconds"),
            start=row.pop("_start", 0.0),
            fold=row.pop("_fold", 0),
            mix=row.pop("_channel", None),
            windows=_stored_windows(row.pop("_windows", "null")),
            attributes=row,
        )
        for row in table.to_pylist()
    ]
