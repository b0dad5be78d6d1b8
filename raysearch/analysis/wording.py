"""Figures and settings in words, the same in the terminal and in the report."""

from collections.abc import Mapping
from typing import Any

from raysearch.analysis.front import Point
from raysearch.config.settings import ERM
from raysearch.fairness.measures import MEASURES

ROLES = {"erm": "ERM", "paper": "the paper's settings"}
FIGURE_NAMES = {
    "wf1": "W-F1",
    "acc": "Accuracy",
    "tpr_gap": "TPR gap",
    "fpr_gap": "FPR gap",
    "wf1_gap": "W-F1 gap",
    "acc_gap": "Accuracy gap",
    "avg_gap": "AVG gap",
}

GAP_NAMES = {name: measure.title for name, measure in MEASURES.items()}


def figure(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def interval(bounds: list[float] | None) -> str:
    return "–" if not bounds else f"{bounds[0]:.1f} to {bounds[1]:.1f}"


def setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def settings_text(row: Point) -> str:
    """What sets a checkpoint's trial apart."""
    if row.role:
        return ROLES[row.role]
    is_erm = row.plain and ERM.items() <= row.settings.items()
    hidden = "objective." if is_erm else "objective.mode"
    shown = [
        f"{key.partition('.')[2]} {setting(value)}" for key, value in row.settings.items() if not key.startswith(hidden)
    ]
    return ", ".join(["ERM" if is_erm else row.mode, *shown])


def savings(epochs: Mapping[str, float], stopped: int) -> str:
    trained, shared, left_out = (f"{round(epochs[name], 1):g}" for name in ("trained", "shared", "stopped"))
    return (
        f"Epochs: {trained} trained, {shared} shared with another trial, "
        f"and {left_out} left out by stopping {stopped} trial(s) early."
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
