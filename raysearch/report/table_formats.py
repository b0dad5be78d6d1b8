"""Tables as CSV, Markdown, LaTeX or a DataFrame. A user's text is escaped, so that it stays text."""

import importlib.util
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raysearch.errors import UserError
from raysearch.results.wording import figure
from raysearch.text import csv_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"}
_LATEX |= {sign: f"{{{sign}}}" for sign in "[]*"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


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

    def _cells(self) -> list[list[str]]:
        """Return the header and then the rows, as text."""
        return [self.header, *([_cell_text(value) for value in row] for row in self.rows)]

    def csv(self) -> str:
        """Return the table as CSV, with its numbers unrounded."""
        return csv_text([self.header, *self.rows])

    def markdown(self) -> str:
        """Return the table as Markdown, with its numbers rounded to two decimals."""
        head, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in self._cells())
        return "\n".join([head, "|" + "---|" * len(self.header), *body]) + "\n"

    def latex(self) -> str:
        """Return the table as a LaTeX `tabular`, which needs the booktabs package."""
        escapes = str.maketrans(_LATEX)
        head, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in self._cells())
        first_row = self.rows[0] if self.rows else self.header
        columns = "".join("l" if isinstance(cell, str) else "r" for cell in first_row)
        lines = [
            rf"\begin{{tabular}}{{{columns}}}",
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"


def frame_of(rows: Sequence[dict[str, Any]]) -> Any:
    """Return the rows as a pandas DataFrame, in which inner keys become columns such as `intervals.gap`.

    `UserError` is raised if pandas is not installed.
    """
    if importlib.util.find_spec("pandas") is None:
        raise UserError("A DataFrame needs pandas. Install it.")
    pandas = importlib.import_module("pandas")
    return pandas.json_normalize([{"checkpoint": row["checkpoint"]} | row for row in rows], max_level=1)
