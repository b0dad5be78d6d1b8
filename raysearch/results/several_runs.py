"""Runs on the same data, side by side: their predictions in one order, and one front over all their checkpoints."""

from collections.abc import Sequence

import pyarrow as pa

from raysearch.corpus.utterances import Utterance, in_split, judging
from raysearch.errors import UserError
from raysearch.results.front import Front, Point
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder


def utterances_in(run: RunFolder, split: str) -> list[Utterance]:
    return judging(run.utterances) if split == "dev" else in_split(run.utterances, split)


def twin_rows(first: RunFolder, second: RunFolder, split: str) -> list[int]:
    """For each of the first run's utterances in that split, the row of the same one in the second."""
    ours, theirs = (
        sorted(
            ((u.digest or u.id, u.label, u.key(run.info.spec.data.group), u.key(run.info.spec.data.stratum)), row)
            for row, u in enumerate(utterances_in(run, split))
        )
        for run in (first, second)
    )
    if [key for key, _ in ours] != [key for key, _ in theirs]:
        raise UserError(
            f"The {split} splits of {first.location} and {second.location} differ in their clips, labels or groups, "
            "so they cannot be paired. `raysearch evaluate` scores any model on one manifest."
        )
    return [twin for _, twin in sorted((row, twin) for (_, row), (_, twin) in zip(ours, theirs, strict=True))]


def _rows_of(run: RunFolder) -> list[Point]:
    """Of probes that were judged by all folds, only their front and their references. Dev alone would pick by luck."""
    probes = Front.of_probes(run)
    best = [*probes.members, *filter(None, map(probes.reference, ("plain_head", "head")))]
    apart = {row.name: row for row in best if row.judged_on == "folds"}
    return [*apart.values(), *Front.of_trials(run).rows]


def joint_front(
    named: Sequence[tuple[str, RunFolder]], view: View, min_wf1: float | None
) -> tuple[Front, SplitMetrics]:
    """A checkpoint is called `RUN:CHECKPOINT`. The default view is the first run's. ERM is the best of all."""
    runs, first = dict(named), named[0][1]
    twins = {name: twin_rows(first, run, "dev") for name, run in runs.items()}

    def predictions(checkpoint: str) -> pa.Table:
        name, _, own = checkpoint.rpartition(":")
        return runs[name].dev_predictions(own, ["prediction"]).take(twins[name])

    dev = SplitMetrics.of_dev(first, predictions, view)
    rows = [row.model_copy(update={"source": name}) for name, run in runs.items() for row in _rows_of(run)]
    wanted = (dev.measure, dev.score, dev.class_mix, "dev")
    rows = [
        row if (row.measure, row.scored_by, row.class_mix, row.judged_on) == wanted else dev.measured(row)
        for row in rows
    ]
    return Front.of_rows(rows, first.info, min_wf1, dev.view), dev
