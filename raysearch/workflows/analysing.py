"""The commands that only read figures. None of them needs the training stack."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raysearch.analysis import selection
from raysearch.analysis.evidence import Evidence, with_intervals
from raysearch.analysis.front import Front
from raysearch.analysis.status import run_status
from raysearch.data.predictions import read_checkpoint_table, read_predictions
from raysearch.errors import UserError
from raysearch.fairness.intervals import Estimate
from raysearch.fairness.metrics import summarise
from raysearch.fairness.resampling import Resampler
from raysearch.runs.folder import RunFolder


def metrics(
    predictions: str | Path,
    *,
    group: Sequence[str] = ("gender",),
    stratum: Sequence[str] = ("language",),
    intervals: bool = False,
) -> dict[str, Any]:
    """Accuracy and gaps of a table with `label`, `prediction` and the group's columns."""
    found = read_predictions(predictions, group, stratum)
    if not intervals:
        return summarise(found.outcomes)
    resampler = Resampler(found.outcomes.cells, found.outcomes.label, found.speakers, found.lines)
    return with_intervals(Estimate(found.outcomes, resampler))


def status(run: str | Path) -> dict[str, Any]:
    return run_status(RunFolder.open(run))


def front(source: str | Path, *, min_wf1: float | None = None) -> dict[str, Any]:
    """The front of a run, with intervals; or of a table with `checkpoint`, `wf1` and `avg_gap`.

    A table does not say what guessing scores, so its hypervolume counts from a W-F1 of 0, and only `min_wf1`
    marks a row as collapsed.
    """
    if min_wf1 is not None and not 0 <= min_wf1 <= 100:
        raise UserError(f"--min-wf1 is {min_wf1:g}. It must be from 0 to 100 points.")
    path = Path(source).expanduser()
    if path.name == "checkpoints.parquet" and RunFolder(path.parent).exists():
        source = path.parent
    elif path.is_file():
        return Front(read_checkpoint_table(path), 0.0, min_wf1 or 0.0).summary()
    elif "://" not in str(source) and not path.exists():
        raise UserError(f"{path} does not exist. Give a run folder, or a table of checkpoints.")
    run = RunFolder.open(source)
    return Evidence.of_dev(run).front_summary(Front.of_run(run, min_wf1))


def select(
    run: str | Path,
    *,
    max_gap: float | None = None,
    max_wf1_drop: float | None = None,
    max_recall_gap: float | None = None,
    worst_language: bool = False,
) -> dict[str, Any]:
    """Choose a checkpoint on dev. The run remembers the choice, for `report` and `export`."""
    rule = selection.Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language)
    folder = RunFolder.open(run)
    chosen = selection.select(Front.of_run(folder), rule)
    if chosen["checkpoint"] is None:
        return chosen
    folder.write_selection(chosen["checkpoint"], chosen["reason"])
    return Evidence.of_dev(folder).described(chosen, chosen["erm"])


def report(run: str | Path) -> str:
    """Write `report.html` into the run folder, and return its address."""
    from raysearch.analysis.report import write_report  # matplotlib is slow to import

    return write_report(RunFolder.open(run))
