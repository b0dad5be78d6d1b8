"""A Tune searcher that starts from the run folder alone.

Ray's own `OptunaSearch` passes on only a trial's last result, refuses grids, and cannot take history back
into a conditional space.
"""

from collections.abc import Mapping
from typing import Any

from ray.tune.search import Searcher

from raysearch.errors import TrainingError
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import EarlyStop, Trial, TrialEnd
from raysearch.search.policy.ledger import Ledger
from raysearch.search.policy.sampler import Sampler
from raysearch.search.runtime.pool import Pool

_ROLES: dict[int, Any] = {0: "erm", 1: "paper"}


class RunSearcher(Searcher):
    def __init__(
        self, run: RunFolder, pool: Pool, ledger: Ledger, waiting: list[Trial], stopped: Mapping[int, EarlyStop]
    ) -> None:
        super().__init__()
        self._run, self._pool, self._ledger, self._waiting, self._stopped = run, pool, ledger, list(waiting), stopped
        self._planned, self._budget = run.info.planned_trials(), run.info.trial_budget()
        self._sampler = Sampler(ledger)
        self._running: dict[str, int] = {}  # Tune's id to the trial's number

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, and nothing ever loads that

    def save(self, checkpoint_path: str) -> None:
        """The run folder already has everything."""

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._pool.closed or (not self._waiting and len(self._ledger.trials) >= self._budget):
            return str(Searcher.FINISHED)
        # A trial exists only once a slot is free for it, so it is sampled from the latest results.
        if len(self._running) >= self._pool.slots:
            return None
        try:
            trial = self._waiting.pop(0) if self._waiting else self._new_trial()
        except OSError as error:
            self._pool.halt(error)
            return str(Searcher.FINISHED)
        self._running[trial_id], after = trial.number, len(self._ledger.rows[trial.number])
        self._pool.board.submit.remote(trial.number, after)  # the workers need not wait for Tune's actor
        return trial.settings | {"order": {"board": self._pool.name, "trial": trial.number, "after": after}}

    def _new_trial(self) -> Trial:
        number = len(self._ledger.trials)
        trial = Trial(
            number=number,
            settings=self._planned[number] if number < len(self._planned) else self._sampler.sample(number),
            role=_ROLES.get(number) if self._run.info.kind == "search" else None,
            resources=self._run.info.spec.resources,
        )
        self._run.add_trial(trial)
        self._ledger.add_trial(trial)
        return trial

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        number = self._running.pop(trial_id)
        self._pool.board.release.remote(number)
        if error or not result:
            self._pool.halt(TrainingError(f"Tune lost the actor of trial {number}. See {self._run.log_address}"))
        elif result.get("halted"):
            self._pool.halt()
        else:
            if "checkpoint" in result:  # Tune shows its scheduler no last result
                self._ledger.add_row(result)
            self._ledger.ended.add(number)
            end = TrialEnd(reason=result["stop"] or self._stopped[number], cause=result.get("cause"))
            try:
                self._run.end_trial(number, end)
            except OSError as fault:
                self._pool.halt(fault)
