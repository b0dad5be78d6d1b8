"""The utterance, which is one clip with its label and attributes, and ways to select and store utterances."""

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
    from raysearch.features.decoded import Alteration


SPLITS = ("train", "dev", "test")
NO_LANGUAGE = "all"


class Window(NamedTuple):
    """A part of a recording that a model is given at once."""

    first: int  # the index of its first sample
    length: int  # in samples
    digest: str


@dataclass(slots=True)
class Utterance:
    """One row of a manifest. In its text fields, an empty string is an unknown value."""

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
    start: float = 0.0  # of its segment of the recording, in seconds
    end: float | None = None  # once it is checked, `seconds` gives its length
    fold: int = 0  # from 1, where `data.folds` is set and the utterance is outside the test split
    mix: Mix | int | None = None  # the channel to use, counted from 0, or how to mix the channels
    windows: tuple[Window, ...] | None = (
        None  # empty if it has no speech; None until they are found, and it is used whole
    )
    cut_from: tuple[Utterance, int] | None = None  # if it is itself a window: the recording, and the first sample
    alteration: Alteration | None = None  # if it is another utterance under a recording condition

    @property
    def place(self) -> str:
        """Where its audio is, as messages show it."""
        text = self.audio
        if self.start or self.end:
            text += f" at {self.start:g} s"
        if self.channel is not None:
            text += f", channel {self.channel}"
        return text

    @property
    def channel(self) -> int | None:
        return self.mix if isinstance(self.mix, int) else None

    def value(self, column: str) -> str:
        """Return its value in a column. If the name has cuts, as `age:30,50` does, return the value's band."""
        if column in COLUMNS:
            return str(getattr(self, column))
        if column in self.attributes or column_of(column) == column:
            return self.attributes.get(column, "")
        return group_of(column, self.value(column_of(column)))

    def key(self, columns: Sequence[str]) -> str:
        """Return its values in several columns as one string, such as `female & de`."""
        return intersection([self.value(column) for column in columns])


COLUMNS = ("id", "audio", "label", "gender", "language", "speaker", "split", "transcript")


def intersection(parts: Sequence[str]) -> str:
    """Join values into the name of their intersection, which is unknown (empty) if any of them is."""
    return " & ".join(parts) if all(parts) else ""


def cells_of(utterances: Sequence[Utterance], data: Data) -> Cells:
    """Return the cell, language by group, of each utterance."""
    strata = [utterance.key(data.stratum) or "unknown" for utterance in utterances]
    return Cells.of(strata, [utterance.key(data.group) for utterance in utterances])


def in_split(utterances: Sequence[Utterance], split: str) -> list[Utterance]:
    return [utterance for utterance in utterances if utterance.split == split]


def dev_utterances(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return the utterances that dev figures are measured on: the dev split, or all folds together."""
    return [utterance for utterance in utterances if utterance.fold] or in_split(utterances, "dev")


def cross_validated(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return the utterances outside the test split. Those that dev figures are measured on come first."""
    train_only = [utterance for utterance in in_split(utterances, "train") if not utterance.fold]
    return [*dev_utterances(utterances), *train_only]


def is_unseen(utterances: Sequence[Utterance]) -> list[bool]:
    """Return, for each utterance of the test split, whether its audio is in neither train nor dev."""
    seen = {utterance.digest for utterance in utterances if utterance.split != "test"} - {""}
    return [utterance.digest not in seen for utterance in in_split(utterances, "test")]


def unseen(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Return the test utterances whose audio is in neither train nor dev. Only these can test a model."""
    return list(itertools.compress(in_split(utterances, "test"), is_unseen(utterances)))


def columns_of(utterances: Sequence[Utterance]) -> dict[str, list[str]]:
    """Return the utterances as the columns of a manifest, their other attributes included."""
    extra = dict.fromkeys(name for utterance in utterances for name in utterance.attributes)
    return {name: [utterance.value(name) for utterance in utterances] for name in (*COLUMNS, *extra)}


def to_arrow(utterances: Sequence[Utterance]) -> pa.Table:
    """Return the table that a run stores. An optional column is written only if some utterance needs it."""
    columns: dict[str, Sequence[object]] = dict(columns_of(utterances))
    columns["_digest"] = [utterance.digest for utterance in utterances]
    columns["_seconds"] = [utterance.seconds for utterance in utterances]
    if any(utterance.fold for utterance in utterances):
        columns["_fold"] = [utterance.fold for utterance in utterances]
    if any(utterance.start for utterance in utterances):
        columns["_start"] = [utterance.start for utterance in utterances]
    if any(utterance.channel is not None for utterance in utterances):
        columns["_channel"] = [utterance.channel for utterance in utterances]
    if any(utterance.windows for utterance in utterances):
        columns["_windows"] = [json.dumps(utterance.windows) for utterance in utterances]
    return pa.table(columns)


def _stored_windows(text: str) -> tuple[Window, ...] | None:
    stored = json.loads(text)
    return None if stored is None else tuple(Window(*window) for window in stored)


def from_arrow(table: pa.Table) -> list[Utterance]:
    """Read the utterances from a table that `to_arrow` made."""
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
