"""The Pareto front over checkpoints, on dev figures only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch.fairness import pareto
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import RunInfo

Row = dict[str, Any]  # a checkpoint's name and figures; from a run, also its trial's `role` and `settings`


def points_of(rows: Sequence[Row]) -> np.ndarray:
    """[rows, 2]: W-F1 and the gap, NaN where undefined."""
    return np.array([(row["wf1"], row["gap"]) for row in rows], dtype=float).reshape(-1, 2)


def best_wf1(rows: Sequence[Row]) -> Row | None:
    return max(rows, key=lambda row: row["wf1"], default=None)


@dataclass(frozen=True)
class Front:
    rows: list[Row]  # every checkpoint
    guessing: float
    min_wf1: float
    measure: str = "avg_gap"  # which figure the rows' `gap` is
    reference_gap: float = pareto.REFERENCE_GAP

    @classmethod
    def of_run(cls, run: RunFolder, min_wf1: float | None = None) -> "Front":
        checkpoints = run.checkpoints()  # first, so that in a live run every one's trial is found
        trials = {trial.number: {"role": trial.role, "settings": trial.settings} for trial in run.trials()}
        rows = [checkpoint.row() | trials[checkpoint.trial] for checkpoint in checkpoints]
        return cls.of_rows(rows, run.info, min_wf1)

    @classmethod
    def of_rows(cls, rows: list[Row], info: RunInfo, min_wf1: float | None = None) -> "Front":
        if min_wf1 is None:
            min_wf1 = info.spec.search.min_wf1
        if min_wf1 is None:
            erm = best_wf1([row for row in rows if row["role"] == "erm"])
            min_wf1 = pareto.collapse_threshold(info.guessing_wf1, erm["wf1"] if erm else None)
        measure = info.spec.search.gap
        scale = len(info.labels) if measure == "overall_accuracy_equality" else 1  # it is a sum over classes
        return cls(rows, info.guessing_wf1, min_wf1, measure, scale * pareto.REFERENCE_GAP)

    def is_collapsed(self, row: Row) -> bool:
        return row["wf1"] is not None and row["wf1"] < self.min_wf1

    @property
    def eligible(self) -> list[Row]:
        """Not collapsed, and with both figures defined."""
        return [r for r in self.rows if r["wf1"] is not None and r["gap"] is not None and not self.is_collapsed(r)]

    @property
    def collapsed(self) -> list[Row]:
        return [row for row in self.rows if self.is_collapsed(row)]

    @property
    def members(self) -> list[Row]:
        """From the most accurate to the smallest gap. Checkpoints that tie all stay."""
        eligible = self.eligible
        kept = [row for row, keep in zip(eligible, pareto.on_front(points_of(eligible)), strict=True) if keep]
        return sorted(kept, key=lambda row: -row["wf1"])

    @property
    def hypervolume(self) -> float:
        return pareto.hypervolume(points_of(self.eligible), self.guessing, self.reference_gap)

    def reference(self, role: str) -> Row | None:
        """`erm` or `paper`: that trial's checkpoint with the best W-F1."""
        return best_wf1([row for row in self.rows if row.get("role") == role])

    def by_trial(self) -> dict[int, list[Row]]:
        trials: dict[int, list[Row]] = {}
        for row in self.rows:
            trials.setdefault(row["trial"], []).append(row)
        return trials

    def worth(self, row: Row) -> tuple[bool, float, float]:
        """Orders checkpoints by the hypervolume of each alone, the collapsed ones last."""
        area = max(row["wf1"] - self.guessing, 0) * max(self.reference_gap - row["gap"], 0)
        return not self.is_collapsed(row), 0 if self.is_collapsed(row) else area, row["wf1"]

    def trial_points(self) -> dict[int, Row]:
        """One checkpoint to stand for each trial."""
        defined = {n: [row for row in rows if row["gap"] is not None] for n, rows in self.by_trial().items()}
        return {number: max(rows, key=self.worth) for number, rows in defined.items() if rows}

    def summary(self) -> dict[str, Any]:
        return {
            "front": self.members,
            "measure": self.measure,
            "hypervolume": self.hypervolume,
            "erm": self.reference("erm"),
            "paper": self.reference("paper"),
            "checkpoints": len(self.rows),
            "collapsed": [row["checkpoint"] for row in self.collapsed],
            "min_wf1": self.min_wf1,
            "guessing_wf1": self.guessing,
        }
