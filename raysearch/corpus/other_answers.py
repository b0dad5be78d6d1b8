"""Another model's answers, as a table of `audio` and `prediction`, paired with a run's utterances."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.manifest import given_columns
from raysearch.corpus.predictions import answers_in
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.tables.segments import segments, time_columns
from raysearch.corpus.unused import unused_sheets
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.spellings import Renaming, fold
from raysearch.errors import UserError

_SAME_START = 0.02  # seconds


@dataclass(frozen=True)
class OtherAnswers:
    predictions: list[str | None]  # for each utterance; None if the table has no row for it
    unpaired: int  # rows of the table that are of none of the utterances
    notes: list[str]


def read_other_answers(
    path: str | Path,
    utterances: Sequence[Utterance],
    labels: Sequence[str],
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str | None] | None = None,
) -> OtherAnswers:
    """Read another model's predictions, and pair each row with the utterance whose path ends most like the row's.

    Give all of a run's utterances, so that a row is not paired with a clip of the same name in another split. Raises
    `UserError` if no row can be paired, if a row is ambiguous, or if two rows disagree about one utterance.
    """
    headers = {name: vocabulary.HEADERS[name] for name in ("audio", "prediction")}
    last_resorts = {"audio": (*vocabulary.LAST_RESORTS["audio"], "id")}
    table = read_table(path, list(headers), headers, last_resorts, given_columns(columns or {}, headers))
    table.require_filled("audio")
    answers, notes = answers_in(table, labels, Renaming(label_map, ["prediction"], "--map"))
    notes += [problem.message for problem in unused_sheets(table)]
    rows: dict[int, int] = {}  # for each utterance's index, its first row
    paired = _paired(table, utterances)
    for row, index in paired.items():
        first = rows.setdefault(index, row)
        if answers[first] != answers[row]:
            raise table.error(row, f"{utterances[index].place} has another answer on line {table.lines[first]}.")
    if not rows:
        raise UserError(
            f"{table.path} names none of the run's clips. It has {table.columns['audio'][0]}, "
            f"and the run has {utterances[0].audio}."
        )
    predictions = [answers[rows[index]] if index in rows else None for index in range(len(utterances))]
    return OtherAnswers(predictions, len(table) - len(paired), notes)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in fold(path).replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _paired(table: Table, utterances: Sequence[Utterance]) -> dict[int, int]:
    """Return the index of the utterance that each row belongs to. Rows that belong to none are left out."""
    by_id = {utterance.id: index for index, utterance in enumerate(utterances)}
    by_tail: dict[tuple[str, ...], set[int]] = defaultdict(set)  # a tail is the last few parts of a path
    for index, utterance in enumerate(utterances):
        without_extension = str(Path(utterance.audio).with_suffix(""))
        for parts in (_parts(utterance.audio), _parts(without_extension)):
            for start in range(len(parts)):
                by_tail[parts[start:]].add(index)

    times = time_columns(table)
    ids = table.column("id")
    paired = {}
    tail_lengths = {}
    for row, (file, (begins, _)) in enumerate(zip(table.columns["audio"], segments(table, times), strict=True)):
        parts = _parts(file)
        tail = next((parts[start:] for start in range(len(parts)) if parts[start:] in by_tail), ())
        candidates = by_tail.get(tail, set())
        if "start" in times:
            candidates = {index for index in candidates if abs(utterances[index].start - begins) < _SAME_START}
        row_id = ids[row]
        if not row_id and len({utterances[index].audio for index in candidates}) != 1:
            row_id = file  # the audio column may hold ids
        if len(candidates) != 1 and row_id in by_id:
            candidates = {by_id[row_id]}
        if len(candidates) > 1 and len(tail) == len(parts):
            first, second = (utterances[index].place for index in sorted(candidates)[:2])
            raise table.error(row, f"{file} could be {first} or {second}. Give more of its path, its start or its id.")
        if len(candidates) == 1:
            paired[row] = min(candidates)
            tail_lengths[row] = len(tail)

    # Only an utterance's closest rows count, since a file of the same name in another folder is another clip.
    longest_tail: dict[int, int] = defaultdict(int)
    for row, index in paired.items():
        longest_tail[index] = max(longest_tail[index], tail_lengths[row])
    return {row: index for row, index in paired.items() if tail_lengths[row] == longest_tail[index]}
