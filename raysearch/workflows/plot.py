"""`plot`: one of the report's pictures."""

from pathlib import Path
from typing import TYPE_CHECKING

from raysearch.errors import UserError, suggest
from raysearch.results.choice import compared_models, standing_choice
from raysearch.results.convergence import Convergence
from raysearch.results.evidence import judged_front
from raysearch.runs.folder import RunFolder

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOTS = ("front", "history", "hypervolume", "calibration")


def plot(run: str | Path, kind: str = "front", *, gap: str | None = None, trust_code: bool = False) -> "Figure":
    """One of the report's plots. As the last value of a notebook's cell, it is shown."""
    from raysearch.report import page as report  # matplotlib is slow to import
    from raysearch.report import plots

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
