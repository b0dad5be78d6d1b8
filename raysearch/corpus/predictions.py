"""Tables of predictions and of checkpoints, from this project or any other."""

import math
import re
import shlex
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
from raysearch.corpus.values.bands import attribute_names, band_names, bands_text, column_of, groups_of
from raysearch.corpus.values.spellings import Renaming, fold, one_spelling, sameness
from raysearch.corpus.values.suspect_values import (
    MOST_COMPARED,
    doubts,
    marks_no_emotion,
    misspelt_label,
    suspect_values_text,
)
from raysearch.errors import UserError, some
from raysearch.fairness.cells import Cells, code
from raysearch.fairness.metrics import Outcomes
from raysearch.schema import Record
from raysearch.text import as_key

PROBABILITY = "probability_"  # before each label, in the names of columns
_CHECKPOINT_HEADERS = {
    "checkpoint": ("name", "ckpt", "checkpoint_id"),
    "wf1": ("w_f1", "weighted_f1", "f1_weighted"),
    "avg_gap": ("avggap", "average_gap"),
}
_OF_NO_USE = ("id", "audio", "transcript", "loss")  # and no one would expect any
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
    beside: Sequence[str] = (),
) -> Predictions:
    """`beside` names the attributes that other calls read, whose columns and renamings are so not idle."""
    group, stratum, beside = attribute_names(group), attribute_names(stratum), attribute_names(beside)
    required = ["label", "prediction", *map(column_of, group), *(column_of(n) for n in stratum if n != "language")]
    headers = {name: vocabulary.HEADERS[name] for name in ("label", "prediction", "gender", "language", "speaker")}
    table = read_table(path, required, headers, vocabulary.LAST_RESORTS, given_columns(columns or {}, headers))
    # Asked for as `sex`, the column has become `gender`.
    taken = {as_key(header): name for name, header in table.headers.items() if as_key(header) not in table.columns}
    group, stratum, beside = ([taken.get(name, name) for name in own] for own in (group, stratum, beside))
    attributes = [column_of(name) for name in (*group, *stratum, *beside)]
    relabelling = Renaming(label_map, ("label", "prediction"), "--map")
    regrouping = Renaming(group_map, attributes, "--group-map")
    table, labels, notes = _labelled(table, relabelling)
    predictions, strays = answers_in(table, set(labels), relabelling)
    notes += strays
    speakers, in_doubt = vocabulary.tidy(table, "speaker"), [list(doubts("label", labels, relabelling))]

    def keys(names: Sequence[str]) -> list[str]:
        found = [groups_of(name, vocabulary.tidy(table, column_of(name), regrouping), speakers) for name in names]
        notes.extend(filter(None, (bands_text(*own, speakers) for own in found)))
        in_doubt.extend(list(doubts(column_of(name), own, regrouping)) for name, own in found if not band_names(name))
        return [intersection(parts) for parts in zip(*(values for _, values in found), strict=True)]

    groups, strata = keys(group), keys(stratum)
    for name in map(column_of, beside):
        vocabulary.tidy(table, name, regrouping)
    idle = list((relabelling.idle() | regrouping.idle()).values())
    if any(in_doubt):
        raise UserError(
            "\n".join([*(f"{table.path}: {suspect_values_text(own, False)}" for own in in_doubt if own), *idle])
        )
    if unknown := groups.count(""):
        notes.append(f"{unknown} row(s) have no known {' or '.join(group)}. They count for accuracy, and for no gap.")
    used = {table.headers.get(name) for name in (*required, *attributes, "language", "speaker", "line", *_OF_NO_USE)}
    is_our_own = any(name.startswith(PROBABILITY) for name in table.columns)  # which repeats its whole manifest
    unused = [own for own in table.headers.values() if own not in used and not is_our_own]
    notes += idle + [f"Columns that were not used: {some(unused, 10)}."] * bool(unused)
    cells = Cells.of([key or "unknown" for key in strata], groups)
    lines = vocabulary.tidy(table, "line")
    return Predictions(Outcomes.of(cells, labels, predictions), speakers, lines, notes)


def _renamed(table: Table, name: str, renaming: Renaming, known: Collection[str] = ()) -> list[str]:
    renamed = {old: fold(renaming.of(name, old) or old) for old in dict.fromkeys(table.columns[name])}
    spellings = one_spelling(renamed.values(), known)
    return [spellings[renamed[old]] for old in table.columns[name]]


def _labelled(table: Table, renaming: Renaming) -> tuple[Table, list[str], list[str]]:
    """The rows that have a true label, those labels, and a note on the other rows."""
    labels = _renamed(table, "label", renaming)
    counts, answers = Counter(labels), {sameness(answer) for answer in set(table.columns["prediction"])}
    is_scale = all(_NUMBER.fullmatch(label) for label in counts)
    classes = {own for own in counts if sameness(own) in renaming.kept or (is_scale and sameness(own) in answers)}
    if not (marks := {own for own in counts if own not in classes and marks_no_emotion(own, counts)}):
        return table, labels, []
    tally = some([f"{own or '(empty)'} ({count})" for own, count in counts.most_common() if own in marks], 10)
    if not (rows := [row for row, label in enumerate(labels) if label not in marks]):
        raise UserError(f"{table.path}: no row has a true label. Its label column holds: {tally}.")
    note = (
        f"{len(labels) - len(rows)} row(s) have no true label, and are left out: {tally}. "
        "If such a mark is a class, rename it to itself with --map."
    )
    return table.take(rows), [labels[row] for row in rows], [note]


def answers_in(table: Table, labels: Collection[str], renaming: Renaming) -> tuple[list[str], list[str]]:
    """The `prediction` column in the spelling of the labels, and a note on answers that are no label.

    What may be another spelling of a label is refused, not counted as wrong.
    """
    predictions = _renamed(table, "prediction", renaming, labels)
    if set(labels).isdisjoint(predictions):
        raise UserError(
            f"{table.path}: no prediction ({some(sorted(set(predictions)))}) is one of the labels "
            f"({some(sorted(set(labels)))}). Spell both columns the same way, or add --map OLD=NEW for each."
        )
    strays, kept = Counter(answer for answer in predictions if answer not in labels), renaming.kept
    counts = some([f"{answer or '(empty)'} ({count})" for answer, count in strays.most_common()])
    meant = {own: _meant(own, labels) for own, _ in strays.most_common(MOST_COMPARED) if sameness(own) not in kept}
    if maps := [f"--map {shlex.quote(f'{own}={label}')}" for own, label in meant.items() if label]:
        raise UserError(
            f"{table.path}: {strays.total()} predictions are no label: {counts}. Add {' '.join(maps[:20])}. "
            "One that is renamed to itself counts as wrong."
        )
    note = f"{strays.total()} predictions are no label, and count as wrong: {counts}. --map OLD=NEW renames one."
    return predictions, [note] if strays else []


def _meant(answer: str, labels: Collection[str]) -> str | None:
    """The one label that the answer misspells, or names in a few words."""
    words = re.findall(r"[^\W\d_]{3,}", answer)
    found = [label for label in labels if answer and misspelt_label(answer, label)] or [
        label for label in labels if len(words) <= 5 and vocabulary.emotion(label) in map(vocabulary.emotion, words)
    ]
    return found[0] if len(found) == 1 else None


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
        text = fold(cell).replace("−", "-").removesuffix("%").strip()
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


def predicted_labels(labels: Sequence[str], scores: np.ndarray) -> list[str]:
    """From [utterances, labels]. An utterance without speech has NaN there, and its answer is empty, which is wrong."""
    is_heard = ~np.isnan(scores).any(axis=1)
    return [labels[index] if heard else "" for index, heard in zip(scores.argmax(axis=1), is_heard, strict=True)]


def answers_table(utterances: Sequence[Utterance], labels: Sequence[str], scores: np.ndarray) -> pa.Table:
    """A table that `raysearch metrics` reads."""
    known = {k: v for k, v in columns_of(utterances).items() if k not in ("audio", "split", "transcript")}
    losses = utterance_losses(utterances, labels, scores).astype(np.float32)
    names = [PROBABILITY + label for label in labels]
    probabilities = dict(zip(names, softmax(scores, axis=1).astype(np.float32).T, strict=True))
    own = {"prediction": predicted_labels(labels, scores), "loss": losses} | probabilities
    return pa.table({name: column for name, column in known.items() if name not in own} | own)
