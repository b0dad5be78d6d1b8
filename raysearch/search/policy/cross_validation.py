"""The trial queue of a search with folds.

Each fold of a trial is a Tune trial of its own. When all of them have ended, their predictions are pooled into the
trial's checkpoints. When all trials have ended, those that need it are refitted, as the fold `REFIT`.
"""

from collections import deque

from raysearch.corpus.folds import REFIT
from raysearch.results.results import missing_refits
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun, folds_of, pooled
from raysearch.runs.records import Checkpoint, Trial, TrialEnd
from raysearch.search.policy.orders import Order
from raysearch.search.policy.search_state import SearchState
from raysearch.search.policy.stopping import Stopper
from raysearch.search.policy.trial_queue import TrialQueue


class CrossValidation(TrialQueue):
    """A queue of folds. A trial that may be stopped early runs its first fold alone, and is judged on it."""

    def __init__(self, run: RunFolder, waiting: list[Trial]) -> None:
        super().__init__(run, waiting)
        self._folds = folds_of(run)
        self._run_by_fold = {fold.fold: fold for fold in (*self._folds, FoldRun(run, REFIT))}
        self._first_fold_state = SearchState(run.info, run.plan)
        self._first_fold_stopper = Stopper(self._first_fold_state)
        self._open_folds: dict[int, set[int]] = {}  # each begun trial's folds that have not ended
        self._refits: dict[int, int] | None = None  # up to which evaluation each trial is refitted
        self._unfinished = {fold.fold: {trial.number for trial in fold.unfinished_trials()} for fold in self._folds}
        self._trials_at_start = len(self.search_state.trials)
        for number in self.search_state.trials:
            self._add_first_fold(number)
        for fold in self._folds:
            for checkpoint in fold.starting_points():
                self._trunks.note(checkpoint, fold.fold)

    def _add_first_fold(self, trial: int) -> None:
        self._first_fold_state.add_trial(self.search_state.trials[trial])
        for checkpoint in self._folds[0].checkpoints_of(trial):
            self._first_fold_state.add_checkpoint(pooled(self._run, self._folds[:1], checkpoint.name)[0])

    def next_order(self) -> Order | None:
        order = super().next_order()
        has_ended = self.search_state.ended >= self.search_state.trials.keys() and not self.probes.are_unfinished
        if order is None and self._refits is None and has_ended:
            self._refits = missing_refits(self._run)
            self._ready.extend((trial, REFIT) for trial in self._refits)
            return super().next_order()
        return order

    def _begin(self, trial: int) -> None:
        self._first_fold_state.add_trial(self.search_state.trials[trial])
        is_new = trial >= self._trials_at_start
        self._open_folds[trial] = {fold for fold, trials in self._unfinished.items() if is_new or trial in trials}
        if 1 in self._open_folds[trial] and self._first_fold_stopper.may_stop(trial):
            self._ready.append((trial, 1))
        elif self._open_folds[trial]:
            self._queue_open_folds(trial)
        else:
            self._pool(trial)

    def _queue_open_folds(self, trial: int) -> None:
        """Queue all of a trial's open folds at once, unless its first fold has shown that it is hopeless."""
        has_later_folds = any(fold.checkpoints_of(trial) for fold in self._folds[1:])
        reason = None
        if not has_later_folds and self._first_fold_state.rows[trial]:
            reason = self._first_fold_stopper.verdict(trial)
        if reason:
            super().end(trial, TrialEnd(reason=reason))
        else:
            self._ready.extend((trial, fold) for fold in sorted(self._open_folds[trial]))

    def _reported(self, trial: int, fold: int | None) -> int:
        """Count all checkpoints but the last. That one is reported again, in case it ends the order."""
        return max(len(self._run_by_fold[fold or REFIT].checkpoints_of(trial)) - 1, 0)

    def goes_on_after(self, checkpoint: Checkpoint, fold: int | None = None) -> bool:
        if fold == REFIT:
            return checkpoint.evaluation < (self._refits or {})[checkpoint.trial]
        self._trunks.note(checkpoint, fold)
        if checkpoint.trial in self.search_state.ended:  # another of its folds has failed
            self._trunks.running.discard((checkpoint.trial, fold))
        if checkpoint.stop:
            self.end(checkpoint.trial, TrialEnd(reason=checkpoint.stop), fold)
        return not checkpoint.stop and checkpoint.trial not in self.search_state.ended

    def end(self, trial: int, end: TrialEnd, fold: int | None = None) -> None:
        assert fold is not None
        self._trunks.running.discard((trial, fold))
        if not end.cause:  # a fold that failed stays open, and its trial's end has the cause
            self._run_by_fold[fold].end_trial(trial, end)
        if fold == REFIT or trial in self.search_state.ended:
            return
        self._open_folds[trial].discard(fold)
        if fold == 1:
            self._add_first_fold(trial)
        if end.cause:
            self._ready = deque(entry for entry in self._ready if entry[0] != trial)
            super().end(trial, end.model_copy(update={"cause": f"In fold {fold}: {end.cause}"}))
        elif not self._open_folds[trial]:
            self._pool(trial)
        elif fold == 1 and self._first_fold_stopper.may_stop(trial):
            self._queue_open_folds(trial)

    def _pool(self, trial: int) -> None:
        """Pool the folds of each evaluation into one checkpoint, and end the trial."""
        already_pooled = len(self.search_state.rows[trial])
        for fold_checkpoint in self._folds[0].checkpoints_of(trial)[already_pooled:]:
            checkpoint, predictions = pooled(self._run, self._folds, fold_checkpoint.name)
            self._run.add_checkpoint(checkpoint, {}, predictions, None)
            self.search_state.add_checkpoint(checkpoint)
        super().end(trial, TrialEnd(reason="epochs"))
