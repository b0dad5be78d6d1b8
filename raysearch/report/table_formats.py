"""A table's text as CSV, Markdown and LaTeX. A user's text stays text in each."""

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
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[Any]]  # text, numbers, and None for what is undefined

    def _cells(self) -> list[list[str]]:
        shown = [[figure(c, 2) if c is None or isinstance(c, float) else str(c) for c in row] for row in self.rows]
        return [self.header, *shown]

    def csv(self) -> str:
        return csv_text([self.header, *self.rows])

    def markdown(self) -> str:
        head, *body = ("| " + " | ".join(map(markdown_text, row)) + " |" for row in self._cells())
        return "\n".join([head, "|" + "---|" * len(self.header), *body]) + "\n"

    def latex(self) -> str:
        """Needs the booktabs package."""
        head, *body = (
            " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in self._cells()
        )
        columns = "".join("l" if isinstance(cell, str) else "r" for cell in (self.rows or [self.header])[0])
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


# JOINED: Rows as a DataFrame.


def frame_of(rows: Sequence[dict[str, Any]]) -> Any:
    """Inner keys become columns such as `intervals.gap`."""
    if importlib.util.find_spec("pandas") is None:
        raise UserError("A DataFrame needs pandas. Install it.")
    pandas = importlib.import_module("pandas")
    return pandas.json_normalize([{"checkpoint": row["checkpoint"]} | row for row in rows], max_level=1)
