"""Runs on the same data, side by side: their predictions in one order, and one front over all their checkpoints."""

from collections.abc import Sequence

import pyarrow as pa

from raysearch.corpus.utterances import Utterance, dev_utterances, in_split
from raysearch.errors import UserError
from raysearch.results.front import Front, Point
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder


def utterances_in(run: RunFolder, split: str) -> list[Utterance]:
    return dev_utterances(run.utterances) if split == "dev" else in_split(run.utterances, split)


def _sorted_by_identity(run: RunFolder, split: str) -> list[tuple[tuple[str, ...], int]]:
    """Return what identifies each utterance of the split across runs, paired with its row, in sorted order."""
    data = run.info.spec.data
    pairs: list[tuple[tuple[str, ...], int]] = []
    for row, utterance in enumerate(utterances_in(run, split)):
        audio = utterance.digest or utterance.id
        pairs.append(((audio, utterance.label, utterance.key(data.group), utterance.key(data.stratum)), row))
    return sorted(pairs)


def matching_rows(first: RunFolder, second: RunFolder, split: str) -> list[int]:
    """Return, for each of the first run's utterances in that split, the row of the same utterance in the second."""
    ours = _sorted_by_identity(first, split)
    theirs = _sorted_by_identity(second, split)
    if [key for key, _ in ours] != [key for key, _ in theirs]:
        raise UserError(
            f"The {split} splits of {first.location} and {second.location} differ in their clips, labels or groups, "
            "so they cannot be paired. `raysearch evaluate` scores any model on one manifest."
        )
    twin_of = {row: twin for (_, row), (_, twin) in zip(ours, theirs, strict=True)}
    return [twin_of[row] for row in sorted(twin_of)]


def _rows_of(run: RunFolder) -> list[Point]:
    """Return the checkpoints that a run brings to a joint front.

    Of probes that were judged on all folds, only their front and their references enter. Among all of them, dev
    alone would pick a winner by luck.
    """
    probes = Front.of_probes(run)
    best = [*probes.members, *filter(None, map(probes.reference, ("plain_head", "head")))]
    out_of_fold = {row.name: row for row in best if row.judged_on == "folds"}
    return [*out_of_fold.values(), *Front.of_trials(run).rows]


def joint_front(
    named: Sequence[tuple[str, RunFolder]], view: View, min_wf1: float | None
) -> tuple[Front, SplitMetrics]:
    """Return one front over the checkpoints of several named runs, and the dev split that it is judged on.

    A checkpoint is called `RUN:CHECKPOINT`. The default view is the first run's, and ERM is the best ERM of any run.
    """
    runs = dict(named)
    first = named[0][1]
    twins = {name: matching_rows(first, run, "dev") for name, run in runs.items()}

    def predictions(checkpoint: str) -> pa.Table:
        name, _, name_in_run = checkpoint.rpartition(":")
        return runs[name].dev_predictions(name_in_run, ["prediction"]).take(twins[name])

    dev = SplitMetrics.of_dev(first, predictions, view)
    rows = [row.model_copy(update={"source": name}) for name, run in runs.items() for row in _rows_of(run)]
    wanted = (dev.measure, dev.score, dev.class_mix, "dev")
    rows = [
        row if (row.measure, row.scored_by, row.class_mix, row.judged_on) == wanted else dev.measured(row)
        for row in rows
    ]
    return Front.of_rows(rows, first.info, min_wf1, dev.view), dev
