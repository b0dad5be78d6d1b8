"""Tables for a paper, and their text as CSV, Markdown and LaTeX. A user's text stays text in each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from raysearch.analysis.evidence import Evidence
from raysearch.analysis.front import Front, Point, best_wf1
from raysearch.analysis.wording import FIGURE_NAMES, GAP_NAMES, ROLES, figure, settings_text
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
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


def paper_table(evidence: Evidence, models: Mapping[str, str]) -> Table:
    """Accuracy and the four gaps, per language and as their mean. `models` maps a name to a checkpoint."""
    if not models:
        raise UserError(
            "No checkpoint has predictions on this split yet. `raysearch confirm` makes those of the test split."
        )
    figures = {name: evidence.figures(checkpoint) for name, checkpoint in models.items()}
    languages = next(iter(figures.values())).languages
    rows = [
        [
            language or "Mean",
            name,
            models[name],
            *(getattr(own.languages[language] if language else own, key) for key in FIGURE_NAMES),
        ]
        for language in (*languages, None)
        for name, own in figures.items()
    ]
    return Table(["Language", "Model", "Checkpoint", *FIGURE_NAMES.values()], rows)


def front_table(front: Front) -> Table:
    """The front, and then ERM and the paper's settings if they are not on it."""
    members = front.members
    others = [row for row in map(front.reference, ROLES) if row and row not in members]
    rows = [
        [
            row.name,
            row.wf1,
            row.gap,
            row.lambda_,
            settings_text(row),
            "no" if row in others else "yes",
        ]
        for row in members + others
    ]
    return Table(["Checkpoint", "W-F1", GAP_NAMES[front.measure], "Lambda", "Settings", "On the front"], rows)


def ablation_table(run: RunFolder) -> Table:
    """One row per trial, at its checkpoint with the best dev W-F1."""
    front, rows = Front.of_run(run), []
    for checkpoints in front.by_trial().values():
        row = best_wf1(checkpoints)
        assert row
        note = "collapsed" if front.is_collapsed(row) else ""
        rows.append(
            [
                settings_text(row),
                row.name,
                row.wf1,
                row.acc,
                row.gap,
                row.worst_language_gap,
                note,
            ]
        )
    return Table(
        ["Settings", "Checkpoint", "W-F1", "Accuracy", GAP_NAMES[front.measure], "Worst language", "Note"], rows
    )


def fronts_by_mode(front: Front) -> dict[str, Front]:
    """A checkpoint whose objective has not acted yet is ERM's, and would credit its mode with ERM's results."""
    modes: dict[str, list[Point]] = {}
    for rows in front.by_trial().values():
        acted = False
        for row in rows:
            acted = acted or not row.plain
            modes.setdefault(row.mode if acted else "ERM", []).append(row)
    return {mode: replace(front, rows=rows) for mode, rows in modes.items()}


def comparison_table(fronts: Mapping[str, Front], title: str = "Run") -> Table:
    rows = []
    for name, front in fronts.items():
        members = front.members
        ends = [value for row in members[:1] + members[-1:] for value in (row.wf1, row.gap)] or [None] * 4
        rows.append([name, len(front.rows), len(front.collapsed), *ends, front.hypervolume])
    header = [
        title,
        "Checkpoints",
        "Collapsed",
        "Best W-F1",
        "Its gap",
        "W-F1 at the smallest gap",
        "Smallest gap",
        "Hypervolume",
    ]
    return Table(header, rows)
