"""Reads a user's table of checkpoints, each with its W-F1 and its AVG gap."""

import math
from pathlib import Path

from raysearch.corpus.predictions import NUMBER
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.values.spellings import fold
from raysearch.errors import UserError
from raysearch.schema import Record

_CHECKPOINT_HEADERS = {
    "checkpoint": ("name", "ckpt", "checkpoint_id"),
    "wf1": ("w_f1", "weighted_f1", "f1_weighted"),
    "avg_gap": ("avggap", "average_gap"),
}
_UNDEFINED = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "—", "inf", "-inf"}


class TablePoint(Record):
    """A checkpoint that is known only by its W-F1 and its AVG gap. A figure that the table lacks is None."""

    checkpoint: str
    wf1: float | None
    score: float | None
    avg_gap: float | None
    gap: float | None


def read_checkpoint_table(path: str | Path) -> list[TablePoint]:
    """Read a table with the columns `checkpoint`, `wf1` and `avg_gap`, whose figures are in points from 0 to 100."""
    table = read_table(path, list(_CHECKPOINT_HEADERS), _CHECKPOINT_HEADERS)
    table.require_filled("checkpoint")
    table.require_unique("checkpoint")
    wf1 = _points(table, "wf1")
    gaps = _points(table, "avg_gap")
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
        value = float(text.replace(",", ".")) if NUMBER.fullmatch(text) else math.nan
        if text not in _UNDEFINED and not 0 <= value <= 100:
            raise table.error(row, f"{name} is {cell!r}. It must be a number of points from 0 to 100.")
        values.append(None if text in _UNDEFINED else value)
    return values
