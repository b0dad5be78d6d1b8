"""Which trials seem unable to reach the front. Tune's own schedulers take a single metric.

A slow starter can look the same, so trials are stopped only where `search.early_stopping` asks for it.
"""

from dataclasses import replace

from raysearch.config.settings import training_of
from raysearch.fairness import pareto
from raysearch.results.front import Front, Point, points_of
from raysearch.runs.records import EarlyStop
from raysearch.search.policy.search_state import SearchState

GRACE = 1 / 6  # of its epochs that a trial trains under its own objective before it can be stopped
MAX_PEERS = 100
MIN_FALL = 0.001  # of the dev loss, from one evaluation to the next, while a trial counts as learning
KEPT_SHARE = 0.5  # of the leader's hypervolume. One evaluation is noisy, so only a clear loser is stopped


def _epochs_under_its_objective(rows: list[Point], erm_rows: list[Point]) -> float:
    """Return a trial's epochs since it parted from ERM.

    An adaptive trial is ERM until its lambda leaves 0, and a branch is its trunk at first.
    """
    erm_intervals = {row.stretch for row in erm_rows} - {None}
    shared_epochs = [row.epoch for row in rows if row.stretch in erm_intervals or row.in_trunk]
    return rows[-1].epoch - max(shared_epochs, default=0)


def _is_learning(rows: list[Point]) -> bool:
    """Whether the trial goes on, and its latest dev loss is clearly its lowest."""
    return not rows[-1].stop and all(rows[-1].dev_loss < (1 - MIN_FALL) * row.dev_loss for row in rows[:-1])


class Stopper:
    def __init__(self, search_state: SearchState) -> None:
        self._search_state = search_state
        info = search_state.info
        self._base = info.spec.values()
        self._is_on = info.kind == "search" and info.spec.search.early_stopping

    def may_stop(self, trial: int) -> bool:
        """Whether the trial can be stopped early at all. A reference always runs to its end."""
        return self._is_on and not self._search_state.trials[trial].role

    def _pace(self, trial: int) -> dict[str, object]:
        """Return the training settings in which the trial differs from the spec. They set how fast it learns."""
        training = training_of(self._search_state.trials[trial].settings)
        return {key: value for key, value in training.items() if value != self._base[key]}

    def _peers(self, trial: int) -> list[int]:
        """Return the trials to judge this one against, itself included. They have all come at least as far."""
        search_state = self._search_state
        rows = search_state.rows
        epoch = rows[trial][-1].epoch
        count = len(search_state.trials)
        recent = range(max(count - MAX_PEERS, 0), count)
        candidates = sorted({*search_state.erm, trial, *recent})
        peers = [number for number in candidates if rows[number] and rows[number][-1].epoch >= epoch]
        if _is_learning(rows[trial]):  # a slow starter is no collapse, so only trials of its pace can judge it yet
            return [number for number in peers if self._pace(number) == self._pace(trial)]
        return peers

    def verdict(self, trial: int) -> EarlyStop | None:
        """Return why the trial should stop now, or None.

        Its latest evaluation is compared with what the other trials had reached by the same epoch.
        """
        if not self.may_stop(trial):
            return None
        search_state = self._search_state
        trial_rows = search_state.rows[trial]
        epochs = search_state.trials[trial].settings.get("train.epochs", search_state.info.spec.train.epochs)
        erm_rows = search_state.front(()).rows  # a front always has ERM, and this one has no other trial
        if _epochs_under_its_objective(trial_rows, erm_rows) < GRACE * epochs:
            return None

        current = trial_rows[-1]
        peer_rows = [
            row for peer in self._peers(trial) for row in search_state.rows[peer] if row.epoch <= current.epoch
        ]
        front = Front.of_rows(peer_rows, search_state.info)
        erm = front.reference("erm")
        if erm is None or front.is_collapsed(erm):  # it is too early for anything to have learnt
            return None
        if front.is_collapsed(current):
            return "collapsed"

        if current.gap is None:
            return None
        last_rows = [rows[-1] for rows in front.by_trial().values()]
        latest = replace(front, rows=last_rows).eligible
        is_on_front = pareto.on_front(points_of(latest))
        if is_on_front[latest.index(current)]:
            return None
        leading_area = max(front.area(row) for row in latest)
        return "dominated" if front.area(current) < KEPT_SHARE * leading_area else None
