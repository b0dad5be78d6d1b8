"""Another model's answers, as a table of `audio` and `prediction`, paired with a run's utterances."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.manifest import given_columns
from raysearch.corpus.predictions import answers_in
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.tables.segments import stretches, time_columns
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.spellings import Renaming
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
    """Give all of a run's utterances: a row is paired with the one whose path ends most like its own."""
    headers = {name: vocabulary.HEADERS[name] for name in ("audio", "prediction")}
    last_resorts = {"audio": (*vocabulary.LAST_RESORTS["audio"], "id")}
    table = read_table(path, list(headers), headers, last_resorts, given_columns(columns or {}, headers))
    table.require_filled("audio")
    answers, notes = answers_in(table, labels, Renaming(label_map, ["prediction"], "--map"))
    rows: dict[int, int] = {}
    paired = _paired(table, utterances)
    for row, index in paired.items():
        if answers[first := rows.setdefault(index, row)] != answers[row]:
            raise table.error(row, f"{utterances[index].place} has another answer on line {table.lines[first]}.")
    if not rows:
        raise UserError(
            f"{table.path} names none of the run's clips. It has {table.columns['audio'][0]}, "
            f"and the run has {utterances[0].audio}."
        )
    found = [answers[rows[index]] if index in rows else None for index in range(len(utterances))]
    return OtherAnswers(found, len(table) - len(paired), notes)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in path.replace("\\", "/").lower().split("/") if part not in ("", ".", ".."))


def _paired(table: Table, utterances: Sequence[Utterance]) -> dict[int, int]:
    """By row, its utterance."""
    by_id = {utterance.id: index for index, utterance in enumerate(utterances)}
    by_tail: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for index, utterance in enumerate(utterances):
        for parts in (_parts(utterance.audio), _parts(str(Path(utterance.audio).with_suffix("")))):
            for start in range(len(parts)):
                by_tail[parts[start:]].add(index)
    times, ids, paired, likeness = time_columns(table), table.column("id"), {}, {}
    for row, (file, (begins, _)) in enumerate(zip(table.columns["audio"], stretches(table, times), strict=True)):
        parts = _parts(file)
        tail = next((parts[start:] for start in range(len(parts)) if parts[start:] in by_tail), ())
        found = by_tail.get(tail, set())
        if "start" in times:
            found = {index for index in found if abs(utterances[index].start - begins) < _SAME_START}
        name = ids[row] or (file if len({utterances[index].audio for index in found}) != 1 else "")
        if len(found) != 1 and name in by_id:
            found = {by_id[name]}
        if len(found) > 1 and len(tail) == len(parts):
            first, second = (utterances[index].place for index in sorted(found)[:2])
            raise table.error(row, f"{file} could be {first} or {second}. Give more of its path, its start or its id.")
        if len(found) == 1:
            paired[row], likeness[row] = min(found), len(tail)
    best: dict[int, int] = defaultdict(int)  # a namesake in another folder is not the clip
    for row, index in paired.items():
        best[index] = max(best[index], likeness[row])
    return {row: index for row, index in paired.items() if likeness[row] == best[index]}
