"""Tables as CSV, Markdown, LaTeX or a DataFrame. A user's text is escaped, so that it stays text."""

import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raysearch.errors import UserError
from raysearch.report.latex import tabular
from raysearch.results.wording import figure
from raysearch.text import csv_text


def markdown_text(text: str) -> str:
    """Return the text on one line, with everything that Markdown would interpret escaped."""
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def _cell_text(value: Any) -> str:
    if value is None or isinstance(value, float):
        return figure(value, 2)
    return str(value)


@dataclass(frozen=True)
class Table:
    """A table that can be written in several formats."""

    header: list[str]
    rows: list[list[Any]]  # text, numbers, and None for what is undefined
    printed: "Table | None" = None  # a narrower table for a page, which Markdown and LaTeX then show
    block_columns: int = 0  # in LaTeX, so many first columns become headings over the rows that agree in them

    def _cells(self) -> list[list[str]]:
        return [[_cell_text(value) for value in row] for row in self.rows]

    def csv(self) -> str:
        """Return the table as CSV, with all of its columns and its numbers unrounded."""
        return csv_text([self.header, *self.rows])

    def markdown(self) -> str:
        """Return the table as Markdown, with its numbers rounded."""
        if self.printed:
            return self.printed.markdown()
        head, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in (self.header, *self._cells()))
        return "\n".join([head, "|" + "---|" * len(self.header), *body]) + "\n"

    def latex(self) -> str:
        """Return the table as a LaTeX `tabular` that fits the line. It needs the booktabs package."""
        if self.printed:
            return self.printed.latex()
        return tabular(self.header, self._cells(), self.block_columns)


def frame_of(rows: Sequence[dict[str, Any]]) -> Any:
    """Return the rows as a pandas DataFrame, in which inner keys become columns such as `intervals.gap`.

    `UserError` is raised if pandas is not installed.
    """
    if importlib.util.find_spec("pandas") is None:
        raise UserError("A DataFrame needs pandas. Install it.")
    pandas = importlib.import_module("pandas")
    return pandas.json_normalize([{"checkpoint": row["checkpoint"]} | row for row in rows], max_level=1)
