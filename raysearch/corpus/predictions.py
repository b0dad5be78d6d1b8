"""Reads a table of predictions, from this project or any other."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raysearch.corpus import plausibility, unused, vocabulary
from raysearch.corpus.answers import PROBABILITY
from raysearch.corpus.manifest import given_columns
from raysearch.corpus.stacked_runs import clips_of_rows
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.utterances import intersection
from raysearch.corpus.values.bands import attribute_names, bands_text, column_of, groups_of
from raysearch.corpus.values.spellings import Renaming, fold, one_spelling, value_key
from raysearch.corpus.values.suspect_values import (
    MOST_COMPARED,
    find_suspect_values,
    marks_no_emotion,
    misspelt_label,
    suspect_values_text,
)
from raysearch.errors import UserError, some
from raysearch.fairness.cells import Cells
from raysearch.fairness.metrics import Outcomes
from raysearch.text import as_key

_IGNORED_COLUMNS = ("id", "audio", "transcript", "loss")  # no note says that these were not used
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Predictions:
    outcomes: Outcomes
    speakers: list[str]
    lines: list[str]  # translations of one line share a value, and so do the rows of one clip
    notes: list[str]


def read_predictions(
    path: str | Path,
    group: Sequence[str],
    stratum: Sequence[str],
    columns: Mapping[str, str] | None = None,
    label_map: Mapping[str, str] | None = None,
    group_map: Mapping[str, str] | None = None,
    beside: Sequence[str] = (),
) -> Predictions:
    """Read a table with a true label, a prediction and a group in each row.

    `group` and `stratum` name the attributes that make up the cells. `columns` gives the user's headers, and the two
    maps rename values. `beside` names the attributes that other calls read from the same table, so that their columns
    and renamings are not reported as unused. Raises `UserError` for a table that is unreadable or has suspect values.
    """
    group = attribute_names(group)
    stratum = attribute_names(stratum)
    beside = attribute_names(beside)
    required = ["label", "prediction", *map(column_of, group)]
    required += [column_of(name) for name in stratum if name != "language"]
    headers = {name: vocabulary.HEADERS[name] for name in ("label", "prediction", "gender", "language", "speaker")}
    table = read_table(path, required, headers, vocabulary.LAST_RESORTS, given_columns(columns or {}, headers))

    # A column that the user calls `sex` has been read as `gender`.
    read_as = {as_key(header): name for name, header in table.headers.items() if as_key(header) not in table.columns}
    group = [read_as.get(name, name) for name in group]
    stratum = [read_as.get(name, name) for name in stratum]
    beside = [read_as.get(name, name) for name in beside]
    attributes = [column_of(name) for name in (*group, *stratum, *beside)]

    relabelling = Renaming(label_map, ("label", "prediction"), "--map")
    regrouping = Renaming(group_map, attributes, "--group-map")
    plausibility.require_filled_down(table)
    table, labels, notes = _labelled(table, relabelling)
    plausibility.require_classes(labels, table.headers["label"], "--column 'label={}'")
    if not any(key.startswith("prediction:") for key in label_map or ()):  # the user has said how they are numbered
        plausibility.require_same_numbering(table, table.columns["label"], table.columns["prediction"])
    predictions, prediction_notes = answers_in(table, set(labels), relabelling)
    notes += prediction_notes
    speakers = vocabulary.tidy(table, "speaker")
    suspects_by_column = [list(find_suspect_values("label", labels, relabelling))]

    def intersect(names: Sequence[str]) -> list[str]:
        """Return each row's intersection of these attributes, and collect their notes and suspect values."""
        named = [groups_of(name, vocabulary.tidy(table, column_of(name), regrouping), speakers) for name in names]
        for name, values in named:
            if text := bands_text(name, values, speakers):
                notes.append(text)
            else:
                suspects_by_column.append(list(find_suspect_values(column_of(name), values, regrouping)))
        return [intersection(parts) for parts in zip(*(values for _, values in named), strict=True)]

    groups = intersect(group)
    strata = intersect(stratum)
    for name in beside:
        vocabulary.tidy(table, column_of(name), regrouping)  # this marks the keys of the map that match there
    unmatched_keys = list((relabelling.idle() | regrouping.idle()).values())
    if any(suspects_by_column):
        messages = [
            f"{table.path}: {suspect_values_text(suspects, in_spec=False)}"
            for suspects in suspects_by_column
            if suspects
        ]
        raise UserError("\n".join(messages + unmatched_keys))

    if "gender" in attributes:
        mixed, message = plausibility.speakers_with_two_genders(speakers, vocabulary.tidy(table, "gender", regrouping))
        if mixed:
            raise UserError(f"{table.path}: {message}")

    if unknown := groups.count(""):
        notes.append(f"{unknown} row(s) have no known {' or '.join(group)}. They count for accuracy, and for no gap.")
    notes += unmatched_keys
    notes += _notes_on_unused(table, [*required, *attributes])
    lines = vocabulary.tidy(table, "line")
    if clips := clips_of_rows(table, attributes):
        lines = [line or clip for line, clip in zip(lines, clips, strict=True)]
        notes.append(
            f"The {len(clips)} rows are of only {len(set(clips))} clips, as when runs are stacked. The figures pool "
            "all rows, and the intervals resample the rows of a clip together."
        )
    cells = Cells.of([key or "unknown" for key in strata], groups)
    return Predictions(Outcomes.of(cells, labels, predictions), speakers, lines, notes)


def _notes_on_unused(table: Table, used_columns: Sequence[str]) -> list[str]:
    notes = [problem.message for problem in unused.unused_sheets(table)]
    if any(name.startswith(PROBABILITY) for name in table.columns):
        return notes  # raysearch wrote this table, and repeated the whole manifest in it
    used = {table.headers.get(name) for name in (*used_columns, "language", "speaker", "line", *_IGNORED_COLUMNS)}
    if headers := unused.unused_headers(table, used):
        notes.append(f"Columns that were not used: {some(headers, 10)}.")
    return notes


def _renamed(table: Table, name: str, renaming: Renaming, known: Collection[str] = ()) -> list[str]:
    renamed = {old: fold(renaming.of(name, old) or old) for old in dict.fromkeys(table.columns[name])}
    spellings = one_spelling(renamed.values(), known)
    return [spellings[renamed[old]] for old in table.columns[name]]


def _labelled(table: Table, renaming: Renaming) -> tuple[Table, list[str], list[str]]:
    """Return the rows that have a true label, those labels, and a note on any other rows."""
    labels = _renamed(table, "label", renaming)
    counts = Counter(labels)
    answers = {value_key(answer) for answer in set(table.columns["prediction"])}
    is_scale = all(NUMBER.fullmatch(label) for label in counts)
    marks = set()
    for label in counts:
        # On a numeric scale, a value such as -1 is a class if the model predicts it too.
        is_class = value_key(label) in renaming.kept or (is_scale and value_key(label) in answers)
        if not is_class and marks_no_emotion(label, counts):
            marks.add(label)
    if not marks:
        return table, labels, []
    tally = some([f"{label or '(empty)'} ({count})" for label, count in counts.most_common() if label in marks], 10)
    rows = [row for row, label in enumerate(labels) if label not in marks]
    if not rows:
        raise UserError(f"{table.path}: no row has a true label. Its label column holds: {tally}.")
    note = (
        f"{len(labels) - len(rows)} row(s) have no true label, and are left out: {tally}. "
        "If such a mark is a class, rename it to itself with --map."
    )
    return table.take(rows), [labels[row] for row in rows], [note]


def answers_in(table: Table, labels: Collection[str], renaming: Renaming) -> tuple[list[str], list[str]]:
    """Return the `prediction` column in the spelling of the labels, and a note on any answers that are not labels.

    An answer that may be another spelling of a label raises `UserError`, so that it is not counted as wrong.
    """
    predictions = _renamed(table, "prediction", renaming, labels)
    if set(labels).isdisjoint(predictions):
        raise UserError(
            f"{table.path}: no prediction ({some(sorted(set(predictions)))}) is one of the labels "
            f"({some(sorted(set(labels)))}). Spell both columns the same way, or add --map OLD=NEW for each."
        )
    strays = Counter(answer for answer in predictions if answer not in labels)
    counts = some([f"{answer or '(empty)'} ({count})" for answer, count in strays.most_common()])
    kept = renaming.kept
    maps = []
    for answer, _ in strays.most_common(MOST_COMPARED):
        if value_key(answer) in kept:
            continue
        if label := _intended_label(answer, labels):
            maps.append("--map " + shlex.quote(f"{answer}={label}"))
    if maps:
        raise UserError(
            f"{table.path}: {strays.total()} predictions are no label: {counts}. Add {' '.join(maps[:20])}. "
            "One that is renamed to itself counts as wrong."
        )
    note = f"{strays.total()} predictions are no label, and count as wrong: {counts}. --map OLD=NEW renames one."
    return predictions, [note] if strays else []


def _intended_label(answer: str, labels: Collection[str]) -> str | None:
    """Return the label that the answer misspells, or names within a few words, if there is exactly one."""
    candidates = [label for label in labels if answer and misspelt_label(answer, label)]
    words = re.findall(r"[^\W\d_]{3,}", answer)
    if not candidates and len(words) <= 5:
        emotions = {vocabulary.emotion(word) for word in words}
        candidates = [label for label in labels if vocabulary.emotion(label) in emotions]
    return candidates[0] if len(candidates) == 1 else None
