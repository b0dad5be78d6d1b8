"""Figures and settings in words, the same in the terminal and in the report."""

from typing import Any

from raysearch.analysis.front import Row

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

GAP_NAMES = {
    "avg_gap": "AVG gap",
    "statistical_parity": "statistical-parity gap",
    "equal_opportunity": "equal-opportunity gap",
    "overall_accuracy_equality": "accuracy-equality gap",
}


def figure(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def interval(bounds: list[float] | None) -> str:
    return "–" if not bounds else f"{bounds[0]:.1f} to {bounds[1]:.1f}"


def setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def settings_text(row: Row) -> str:
    """What sets a checkpoint's trial apart."""
    if row.get("role"):
        return ROLES[row["role"]]
    if row.get("mode") == "fixed" and row["lambda"] == 0:
        others = {k: v for k, v in row["settings"].items() if not k.startswith("objective.")}
        row = row | {"mode": "ERM", "settings": others}
    settings = {
        key.partition(".")[2]: value for key, value in row.get("settings", {}).items() if key != "objective.mode"
    }
    return ", ".join([row.get("mode", ""), *(f"{key} {setting(value)}" for key, value in settings.items())])


def savings(status: dict[str, Any]) -> str:
    epochs = {name: f"{round(count, 1):g}" for name, count in status["epochs"].items()}
    return (
        f"Epochs: {epochs['trained']} trained, {epochs['shared']} shared with another trial, "
        f"and {epochs['stopped']} left out by stopping {len(status['stopped'])} trial(s) early."
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
