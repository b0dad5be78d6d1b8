"""Which trials seem unable to reach the front. Tune's own schedulers take a single metric.

A slow starter can look the same, so trials are stopped only where `search.early_stopping` asks for it.
"""

from dataclasses import replace

from raysearch.config.settings import training_of
from raysearch.fairness import pareto
from raysearch.results.front import Front, Point, points_of
from raysearch.runs.records import EarlyStop
from raysearch.search.policy.study_state import StudyState

GRACE = 1 / 6  # of its epochs that a trial trains under its own objective before it can be stopped
MAX_PEERS = 100
MIN_FALL = 0.001  # of the dev loss, from one evaluation to the next, while a trial counts as learning
KEPT_SHARE = 0.5  # of the leader's hypervolume. One evaluation is noisy, so only a clear loser is stopped


def _own_epochs(rows: list[Point], erm: list[Point]) -> float:
    """An adaptive trial is ERM until its lambda leaves 0, and a branch is its trunk at first."""
    erms = {row.stretch for row in erm} - {None}
    return rows[-1].epoch - max((row.epoch for row in rows if row.stretch in erms or row.in_trunk), default=0)


def _is_learning(rows: list[Point]) -> bool:
    return not rows[-1].stop and all(rows[-1].dev_loss < (1 - MIN_FALL) * row.dev_loss for row in rows[:-1])


class Stopper:
    def __init__(self, study_state: StudyState) -> None:
        self._study_state, info = study_state, study_state.info
        self._base = info.spec.values()
        self._is_on = info.kind == "search" and info.spec.search.early_stopping

    def may_stop(self, trial: int) -> bool:
        """A reference always runs to its end."""
        return self._is_on and not self._study_state.trials[trial].role

    def _pace(self, trial: int) -> dict[str, object]:
        own = training_of(self._study_state.trials[trial].settings)
        return {key: value for key, value in own.items() if value != self._base[key]}

    def verdict(self, trial: int) -> EarlyStop | None:
        """After the trial's latest evaluation, against what the others had reached by the same epoch."""
        study_state, own = self._study_state, self._study_state.rows[trial]
        epochs = study_state.trials[trial].settings.get("train.epochs", study_state.info.spec.train.epochs)
        if not self.may_stop(trial):
            return None
        if _own_epochs(own, study_state.front(()).rows) < GRACE * epochs:
            return None
        now, count = own[-1].epoch, len(study_state.trials)
        numbers = {*study_state.erm, trial, *range(max(count - MAX_PEERS, 0), count)}
        peers = [n for n in sorted(numbers) if study_state.rows[n] and study_state.rows[n][-1].epoch >= now]
        if _is_learning(own):  # a slow starter is no collapse, so only those that learn at its pace can judge it yet
            peers = [n for n in peers if self._pace(n) == self._pace(trial)]
        rows = [row for number in peers for row in study_state.rows[number] if row.epoch <= now]
        front = Front.of_rows(rows, study_state.info)
        erm = front.reference("erm")
        if erm is None or front.is_collapsed(erm):  # it is too early for anything to have learnt
            return None
        if front.is_collapsed(own[-1]):
            return "collapsed"
        latest = replace(front, rows=[rows[-1] for rows in front.by_trial().values()]).eligible
        if own[-1].gap is None or pareto.on_front(points_of(latest))[latest.index(own[-1])]:
            return None
        return "dominated" if front.area(own[-1]) < KEPT_SHARE * max(map(front.area, latest)) else None
