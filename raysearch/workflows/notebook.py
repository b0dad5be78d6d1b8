"""A run's results as a notebook wants them: as DataFrames and as plots."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysearch.analysis.choice import compared_models, standing_choice
from raysearch.analysis.convergence import Convergence
from raysearch.analysis.evidence import judged_front
from raysearch.errors import UserError, suggest
from raysearch.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = ("front", "history", "hypervolume", "calibration")


def frame_of(rows: Sequence[dict[str, Any]]) -> Any:
    """Inner keys become columns such as `intervals.gap`."""
    if importlib.util.find_spec("pandas") is None:
        raise UserError("A DataFrame needs pandas. Install it.")
    pandas = importlib.import_module("pandas")
    return pandas.json_normalize([{"checkpoint": row["checkpoint"]} | row for row in rows], max_level=1)


def checkpoints(run: str | Path, *, as_frame: bool = False) -> Any:
    """Every checkpoint's dev figures and settings: a list of dictionaries, or a DataFrame."""
    rows = RunFolder.open(run).checkpoint_rows()
    return frame_of(rows) if as_frame else rows


def plot(run: str | Path, kind: str = "front", *, gap: str | None = None, trust_code: bool = False) -> "Figure":
    """One of the report's plots. As the last value of a notebook's cell, it is shown."""
    from raysearch.analysis import plots, report  # matplotlib is slow to import

    if kind not in PLOTS:
        raise UserError(f"There is no plot {kind!r}. {suggest(kind, PLOTS)}")
    folder = RunFolder.open(run, trust_code)
    front, dev = judged_front(folder, gap)
    if not front.rows:
        raise UserError(f"{folder.location} has no checkpoint yet.")
    choice = standing_choice(folder, front)
    chosen = next((row for row in front.rows if row.name == choice.checkpoint), None)
    models = compared_models(front, chosen)
    if kind == "front":
        return plots.front_plot(front, dev.front_summary(front), chosen)
    if kind == "history":
        return plots.history_plot(
            front.by_trial(), {folder.checkpoint(own).trial: name for name, own in models.items()}
        )
    if kind == "hypervolume":
        return plots.hypervolume_plot(Convergence.of(front))
    if not (calibrations := report.calibrations_of(folder, dev, models)):
        raise UserError(f"The predictions of {folder.location} were stored without probabilities.")
    return plots.calibration_plot(calibrations)
