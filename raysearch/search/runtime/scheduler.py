"""The Tune scheduler: it enters each result in the ledger, and passes on the stopper's verdict."""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler

from raysearch.runs.records import EarlyStop
from raysearch.search.policy.ledger import Ledger
from raysearch.search.policy.stopping import Stopper


class FrontScheduler(FIFOScheduler):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger, self._stopper = ledger, Stopper(ledger)
        self._new: list[Trial] = []
        self.stopped: dict[int, EarlyStop] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its scheduler, and nothing ever loads that

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._new.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest, which then gets the actor that has just come free.

        Given to a trial whose own actor is still starting, it would have Tune cancel that start and begin another, for
        ever. FIFO's own choice would also go through every trial there has been, at each turn of Tune's loop.
        """
        self._new = [trial for trial in self._new if trial.status == Trial.PENDING]
        return self._new[-1] if self._new else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        self._ledger.add_row(result)
        if reason := self._stopper.verdict(result["trial"]):
            self.stopped[result["trial"]] = reason
            return str(self.STOP)
        return str(self.CONTINUE)
