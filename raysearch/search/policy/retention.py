"""A bounded disk: checkpoints that nobody will choose lose their weights, and keep their figures and predictions."""

import numpy as np

from raysearch.analysis.evidence import Evidence
from raysearch.analysis.front import Front, Point
from raysearch.fairness import pareto
from raysearch.runs.folder import RunFolder
from raysearch.training.stretch_sharing import Sharing

MIN_FRONT_SHARE = 0.01  # on the front in this share of resamples, a checkpoint is within noise of it


def _selectable(rows: list[Point]) -> set[str]:
    """What `select` could pick under any limits, on either gap."""
    names: set[str] = set()
    for gap in ("gap", "worst_language_gap"):
        costs = np.array([(-row.wf1, getattr(row, gap) or 0, row.worst_recall_gap or 0) for row in rows]).reshape(-1, 3)
        names |= {row.name for row, kept in zip(rows, pareto.cheapest(costs), strict=True) if kept}
    return names


class Retention:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._sharing = run, Sharing(run)
        self._dropped: set[str] = set()
        self._ended: set[int] = set()

    def drop_spare_weights(self) -> None:
        run = self._run
        ended = {number for number, end in run.trial_ends().items() if end.reason != "failed"}
        if ended == self._ended:
            return
        self._ended = ended
        starting_points = self._starting_points(ended)
        # Until ERM has ended, the collapse line may rise, and put other checkpoints on the front.
        erm = {trial.number for trial in run.trials() if trial.role == "erm"}
        if run.info.kind != "search" or not run.info.spec.search.prune or not erm <= ended:
            return
        front = Front.of_run(run)
        kept = starting_points | self._dropped | self._named(front) | _selectable(front.eligible)
        spare = [r.name for r in front.rows if r.trial in ended and r.name not in kept]
        shares = Evidence.of_dev(run).front_shares(front) if spare else {}
        for name in spare:
            if shares.get(name, 0) < MIN_FRONT_SHARE and run.test_predictions(name) is None:
                run.drop_adapter(name)
                self._dropped.add(name)

    def _starting_points(self, ended: set[int]) -> set[str]:
        """Those that are still needed. The others lose their training state."""
        run, kept = self._run, set()
        unfinished = (run.checkpoints_of(trial.number) for trial in run.trials() if trial.number not in ended)
        stood_on = {own[-1].shared_from or own[-1].name for own in unfinished if own}
        for point in run.starting_points():
            chain = run.checkpoints_of(point.trial)[: point.evaluation]
            if point.trial not in ended or point.name in stood_on or self._sharing.is_starting_point(chain, ended):
                kept.add(point.name)
            else:
                run.drop_starting_point(point)
        return kept

    def _named(self, front: Front) -> set[str]:
        """The references, the best of each trial that the spec lists, and the one that was selected."""
        planned, selection = len(self._run.info.planned_trials()), self._run.selection()
        best = {row.name for number, row in front.trial_points().items() if number < planned}
        best |= {max(rows, key=lambda r: r.wf1).name for n, rows in front.by_trial().items() if n < planned}
        references = {row.name for row in front.rows if row.role}
        return best | references | ({selection.checkpoint} if selection else set())
