"""`front`: the checkpoints that none beats on both accuracy and the gap."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.corpus.checkpoint_table import TablePoint, read_checkpoint_table
from raysearch.corpus.in_memory import as_files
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
    """List the checkpoints that no other beats on both the score and the gap.

    Args:
        source: A run, a list of runs on the same data, or a table with `checkpoint`, `wf1` and `avg_gap`. A table
            does not say what guessing scores, so its hypervolume counts from a W-F1 of 0, and only `min_wf1` marks a
            row as collapsed.
        min_wf1: The score, in points, below which a checkpoint counts as collapsed.
        gap: The measure of the gap, such as `avg_gap`. The default is the spec's `search.gap`.
        class_mix: `equal` weighs every group to the same class shares, and `observed` does not. The default is the
            spec's `search.class_mix`.
        trust_code: Whether to import the user's own code that a stored run or export names.
        as_frame: Whether to return only the front's members, as a DataFrame.

    Returns:
        The `front`, its `hypervolume`, the references such as `erm` and `paper`, and the `collapsed` checkpoints.
            For one run, also the `effects` of its settings, and the `findings` about them in words.

    Raises:
        UserError: A source cannot be read, the runs have different data, `min_wf1` is out of range, or a table is
            asked for a gap that it lacks.
    """
    summary = _front(as_files(source), min_wf1, View.of(gap, class_mix), trust_code)
    return frame_of(summary["front"]) if as_frame else summary


def _front(sources: list[str | Path], min_wf1: float | None, view: View, trust_code: bool) -> dict[str, Any]:
    if min_wf1 is not None and not 0 <= min_wf1 <= 100:
        raise UserError(f"--min-wf1 is {min_wf1:g}. It must be from 0 to 100 points.")
    if len(sources) != 1:
        distinct_runs = {RunFolder(name).location: name for name in sources}
        if len(distinct_runs) != 1:
            named_runs = [(str(name), RunFolder.open(name, trust_code)) for name in distinct_runs.values()]
            joint, dev = joint_front(named_runs, view, min_wf1)
            return dev.front_summary(joint).as_json()
    source = sources[0]
    path = Path(source).expanduser()
    if path.name == "checkpoints.parquet" and RunFolder(path.parent).exists():
        source = path.parent
    elif path.is_file():
        if view.measure not in (None, "avg_gap") or view.class_mix == "equal":
            raise UserError(f"--gap and --class-mix need a run's predictions, and {path} has avg_gap alone.")
        return _front_of_table(read_checkpoint_table(path), min_wf1 or 0.0)
    elif "://" not in str(source) and not path.exists():
        raise UserError(f"{path} does not exist. Give a run folder, or a table of checkpoints.")
    results = Results(RunFolder.open(source, trust_code), view, min_wf1)
    return results.summary.as_json() | results.study.as_json()


def _front_of_table(rows: list[TablePoint], min_wf1: float) -> dict[str, Any]:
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
