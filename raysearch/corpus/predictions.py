"""Tables of predictions and of checkpoints, from this project or any other."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from raysearch.corpus import vocabulary
from raysearch.corpus.manifest import given_columns
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.utterances import Utterance, columns_of, intersection
from raysearch.corpus.values.bands import attribute_names, bands_text, column_of, groups_of
from raysearch.errors import UserError, some
from raysearch.fairness.cells import Cells, code
from raysearch.fairness.metrics import Outcomes
from raysearch.schema import Record

PROBABILITY = "probability_"  # before each label, in the names of columns
_CHECKPOINT_HEADERS = {
    "checkpoint": ("name", "ckpt", "checkpoint_id"),
    "wf1": ("w_f1", "weighted_f1", "f1_weighted"),
    "avg_gap": ("avggap", "average_gap"),
}
_UNDEFINED = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "—", "inf", "-inf"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Predictions:
    outcomes: Outcomes
    speakers: list[str]
    lines: list[str]  # translations of one line share a value
    notes: list[str]


class TablePoint(Record):
    """A checkpoint that is known by two figures. One that is not there is None."""

    checkpoint: str
    wf1: float | None
    score: float | None
    avg_gap: float | None
    gap: float | None


def probabilities_in(table: pa.Table) -> np.ndarray:
    """[utterances, labels], from the table of a checkpoint's predictions; empty if it has none."""
    names = table.column_names
    own = names[names.index("loss") + 1 :] if "loss" in names else []
    return np.array([table[name].to_numpy() for name in own if name.startswith(PROBABILITY)], dtype=float).T


def read_predictions(
    path: str | Path,
    group: Sequence[str],
    stratum: Sequence[str],
    columns: Mapping[str, str] | None = None,
    label_map: Mapping[str, str] | None = None,
    group_map: Mapping[str, str] | None = None,
) -> Predictions:
    group, stratum = attribute_names(group), attribute_names(stratum)
    required = ["label", "prediction", *map(column_of, group), *(column_of(n) for n in stratum if n != "language")]
    headers = {name: vocabulary.HEADERS[name] for name in ("label", "prediction", "gender", "language", "speaker")}
    table = read_table(path, required, headers, vocabulary.LAST_RESORTS, given_columns(columns or {}, headers))
    table.require_filled("label")
    renamed = {vocabulary.fold(old): vocabulary.fold(new) for old, new in (label_map or {}).items()}
    labels = [renamed.get(label, label) for label in vocabulary.tidy(table, "label")]
    predictions, notes = answers_in(table, set(labels), renamed)
    speakers = vocabulary.tidy(table, "speaker")

    def keys(names: Sequence[str]) -> list[str]:
        found = [groups_of(name, vocabulary.tidy(table, column_of(name)), speakers) for name in names]
        notes.extend(filter(None, (bands_text(*own, speakers) for own in found)))
        return [intersection(parts) for parts in zip(*(values for _, values in found), strict=True)]

    groups = keys(group)
    if unknown := groups.count(""):
        notes.append(f"{unknown} row(s) have no known {' or '.join(group)}. They count for accuracy, and for no gap.")
    cells = Cells.of([key or "unknown" for key in keys(stratum)], groups)
    return Predictions(Outcomes.of(cells, labels, predictions), speakers, vocabulary.tidy(table, "line"), notes)


def answers_in(table: Table, labels: Collection[str], label_map: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The `prediction` column in the spelling of the labels, and notes on it."""
    renamed = {vocabulary.fold(old): vocabulary.fold(new) for old, new in label_map.items()}
    predictions = [renamed.get(answer, answer) for answer in vocabulary.tidy(table, "prediction")]
    if set(labels).isdisjoint(predictions):
        raise UserError(
            f"{table.path}: no prediction ({some(sorted(set(predictions)))}) is one of the labels "
            f"({some(sorted(set(labels)))}). Spell both columns the same way, or add --map OLD=NEW for each."
        )
    return predictions, _strays(table, set(labels), predictions)


def _strays(table: Table, labels: set[str], predictions: Sequence[str]) -> list[str]:
    """A note on answers that are no label. Another spelling of a label is refused, not counted as wrong."""
    strays = Counter(answer for answer in predictions if answer not in labels)
    counts = some([f"{answer or '(empty)'} ({count})" for answer, count in strays.most_common()])
    meant = {vocabulary.emotion(label): label for label in labels}
    if maps := [f"--map {own}={meant[name]}" for own in strays if (name := vocabulary.emotion(own)) in meant]:
        raise UserError(f"{table.path}: {strays.total()} predictions are no label: {counts}. Add {' '.join(maps)}.")
    note = f"{strays.total()} predictions are no label, and count as wrong: {counts}. --map OLD=NEW renames one."
    return [note] if strays else []


def read_checkpoint_table(path: str | Path) -> list[TablePoint]:
    table = read_table(path, list(_CHECKPOINT_HEADERS), _CHECKPOINT_HEADERS)
    table.require_filled("checkpoint")
    table.require_unique("checkpoint")
    wf1, gaps = _points(table, "wf1"), _points(table, "avg_gap")
    if 0 < max((value for value in wf1 if value is not None), default=0) <= 1:
        raise UserError(f"{table.path}: no wf1 is above 1, so these look like fractions. Give points, 0 to 100.")
    return [
        TablePoint(checkpoint=name, wf1=score, score=score, avg_gap=gap, gap=gap)
        for name, score, gap in zip(table.columns["checkpoint"], wf1, gaps, strict=True)
    ]


def _points(table: Table, name: str) -> list[float | None]:
    values: list[float | None] = []
    for row, cell in enumerate(table.columns[name]):
        text = vocabulary.fold(cell).replace("−", "-").removesuffix("%").strip()
        # No figure reaches a thousand, so a comma can only be a decimal mark.
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if text not in _UNDEFINED and not 0 <= value <= 100:
            raise table.error(row, f"{name} is {cell!r}. It must be a number of points from 0 to 100.")
        values.append(None if text in _UNDEFINED else value)
    return values


def utterance_losses(utterances: Sequence[Utterance], labels: Sequence[str], scores: np.ndarray) -> np.ndarray:
    """From log-probabilities [utterances, labels]. NaN where the true label is not one that the model can give."""
    padded = np.pad(scores, ((0, 0), (0, 1)), constant_values=np.nan)
    return -padded[np.arange(len(utterances)), code([utterance.label for utterance in utterances], labels)]


def answers_table(utterances: Sequence[Utterance], labels: Sequence[str], scores: np.ndarray) -> pa.Table:
    """A table that `raysearch metrics` reads."""
    known = {k: v for k, v in columns_of(utterances).items() if k not in ("audio", "split", "transcript")}
    losses = utterance_losses(utterances, labels, scores).astype(np.float32)
    names = [PROBABILITY + label for label in labels]
    probabilities = dict(zip(names, softmax(scores, axis=1).astype(np.float32).T, strict=True))
    own = {"prediction": [labels[index] for index in scores.argmax(axis=1)], "loss": losses} | probabilities
    return pa.table({name: column for name, column in known.items() if name not in own} | own)
