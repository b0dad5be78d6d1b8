"""`front`: the checkpoints that none beats on both accuracy and the gap."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.corpus.in_memory import as_files
from raysearch.corpus.predictions import TablePoint, read_checkpoint_table
from raysearch.errors import UserError
from raysearch.fairness import pareto
from raysearch.fairness.measures import REFERENCE_GAP
from raysearch.launch.inputs import TableSource
from raysearch.report.table_formats import frame_of
from raysearch.results.front import Front
from raysearch.results.results import Results
from raysearch.results.several_runs import joint_front
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder


def front(
    source: TableSource | Sequence[str | Path],
    *,
    min_wf1: float | None = None,
    gap: str | None = None,
    class_mix: str | None = None,
    trust_code: bool = False,
    as_frame: bool = False,
) -> Any:
    """The front of a run, of several on the same data, or of a table with `checkpoint`, `wf1` and `avg_gap`.

    A table does not say what guessing scores, so its hypervolume counts from a W-F1 of 0, and only `min_wf1`
    marks a row as collapsed. `as_frame` gives the members alone, as a DataFrame.
    """
    found = _front(as_files(source), min_wf1, View.of(gap, class_mix), trust_code)
    return frame_of(found["front"]) if as_frame else found


def _front(sources: list[str | Path], min_wf1: float | None, view: View, trust_code: bool) -> dict[str, Any]:
    if min_wf1 is not None and not 0 <= min_wf1 <= 100:
        raise UserError(f"--min-wf1 is {min_wf1:g}. It must be from 0 to 100 points.")
    if len(sources) != 1 and len(runs := {RunFolder(own).location: own for own in sources}) != 1:
        found, dev = joint_front([(str(own), RunFolder.open(own, trust_code)) for own in runs.values()], view, min_wf1)
        return dev.front_summary(found).as_json()
    source = sources[0]
    path = Path(source).expanduser()
    if path.name == "checkpoints.parquet" and RunFolder(path.parent).exists():
        source = path.parent
    elif path.is_file():
        if view.measure not in (None, "avg_gap") or view.class_mix == "equal":
            raise UserError(f"--gap and --class-mix need a run's predictions, and {path} has avg_gap alone.")
        return _of_table(read_checkpoint_table(path), min_wf1 or 0.0)
    elif "://" not in str(source) and not path.exists():
        raise UserError(f"{path} does not exist. Give a run folder, or a table of checkpoints.")
    return Results(RunFolder.open(source, trust_code), view, min_wf1).summary.as_json()


def _of_table(rows: list[TablePoint], min_wf1: float) -> dict[str, Any]:
    points = np.array([(row.wf1, row.gap) for row in rows], dtype=float)
    collapsed = points[:, 0] < min_wf1
    points[collapsed] = np.nan
    members = sorted(itertools.compress(rows, pareto.on_front(points)), key=lambda row: -(row.wf1 or 0))
    smallest = min((row.gap for row in members if row.gap is not None), default=None)
    return Front([], 0.0, min_wf1).summary().as_json() | {
        "front": [row.as_json() for row in members],
        "hypervolume": pareto.hypervolume(points, 0.0, pareto.reference_gap(REFERENCE_GAP, smallest)),
        "checkpoints": len(rows),
        "left_out": [row.checkpoint for row in rows if None in (row.wf1, row.gap)],
        "collapsed": [row.checkpoint for row in itertools.compress(rows, collapsed)],
    }
