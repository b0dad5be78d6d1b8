"""A table as a LaTeX `tabular`. It needs only the booktabs package, and its columns of text wrap to fit the line."""

import itertools
import re
from collections.abc import Sequence

_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"}
_ESCAPES |= {"/": r"\slash{}", "±": r"$\pm$"}
_ESCAPES |= {sign: f"{{{sign}}}" for sign in "[]*"}
_ESCAPES |= {sign: f"\\{sign}" for sign in "&%$#_{}"}
_NUMBER = re.compile(r"(?P<mean>-?[\d.]+|–)( ± (?P<spread>[\d.]+))?")
_LONGEST_UNWRAPPED = 12  # characters
# Widths in em. They err on the wide side, since a table that is too wide is worse than a line that wraps early.
_SPACING = 0.6
_CAPITAL = 0.8
_OTHER_CHARACTER = 0.52
_SPREAD = 2.0


def tabular(header: Sequence[str], rows: Sequence[Sequence[str]], block_columns: int = 0) -> str:
    """Return the table. Its first `block_columns` become headings over the rows that agree in them."""
    titles = header[block_columns:]
    columns = [[row[index] for row in rows] for index in range(block_columns, len(header))]
    is_number = [bool(cells) and all(map(_NUMBER.fullmatch, cells)) for cells in columns]
    kinds = _column_kinds(titles, columns, is_number)
    between = rf"@{{\hspace{{{_SPACING}em}}}}"
    lines = [rf"\begin{{tabular}}{{@{{}}{between.join(kinds)}@{{}}}}", r"\toprule"]
    lines.append(_line(list(map(_title, titles, is_number))))
    for heading, block in itertools.groupby(rows, key=lambda row: row[:block_columns]):
        lines.append(r"\midrule")
        if heading:
            lines.append(_line([rf"\multicolumn{{{len(titles)}}}{{@{{}}l}}{{\emph{{{_text(', '.join(heading))}}}}}"]))
        lines += [_line(list(map(_cell, row[block_columns:], kinds))) for row in block]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"]) + "\n"


def _column_kinds(titles: Sequence[str], columns: Sequence[list[str]], is_number: Sequence[bool]) -> list[str]:
    """Return `r` for numbers and `l` for short text. Columns of long text share the width that those leave."""
    longest = [max(map(len, cells), default=0) for cells in columns]
    wraps = [not number and length > _LONGEST_UNWRAPPED for number, length in zip(is_number, longest, strict=True)]
    taken = _SPACING * (len(columns) - 1)
    for title, cells, is_wrapped in zip(titles, columns, wraps, strict=True):
        if not is_wrapped:
            taken += max(map(_width, [*title.split(), *cells]), default=0)
    share = rf"p{{\dimexpr(\linewidth-{taken:.1f}em)/{sum(wraps)}\relax}}"
    alignments = ["r" if number else "l" for number in is_number]
    return [share if is_wrapped else alignment for alignment, is_wrapped in zip(alignments, wraps, strict=True)]


def _width(text: str) -> float:
    mean, _, spread = text.partition(" ± ")
    return sum(_CAPITAL if sign.isupper() else _OTHER_CHARACTER for sign in mean) + (_SPREAD if spread else 0)


def _text(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES))


def _title(title: str, is_number: bool) -> str:
    """Return a column's title, with its words stacked."""
    words = [_text(word) for word in title.split()]
    if len(words) < 2:
        return "".join(words)
    stacked = r"\\".join(words)
    return rf"\shortstack[{'r' if is_number else 'l'}]{{{stacked}}}"


def _cell(text: str, kind: str) -> str:
    number = _NUMBER.fullmatch(text)
    if number and number["spread"]:
        return rf"{number['mean']}$_{{\pm{number['spread']}}}$"
    return rf"\raggedright {_text(text)}" if kind.startswith("p") else _text(text)


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \tabularnewline"  # after \raggedright, \\ would not end the row
