"""A Tune searcher whose only memory is the run folder.

Ray's own `OptunaSearch` passes on only a trial's last result, refuses grids, and cannot take history back
into a conditional space.
"""

from typing import Any

import ray
from ray.tune.search import Searcher

from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Trial, TrialEnd
from raysearch.search.pool import Pool
from raysearch.search.sampler import sample

_ROLES: dict[int, Any] = {0: "erm", 1: "paper"}


class RunSearcher(Searcher):
    def __init__(self, run: RunFolder, pool: Pool, waiting: list[Trial]) -> None:
        super().__init__()
        self._run, self._pool, self._waiting = run, pool, list(waiting)
        self._planned, self._budget = run.info.planned_trials(), run.info.trial_budget()
        self._next_number = len(run.trials())
        self._leases: dict[str, tuple[int, int]] = {}  # Tune's id to trial number and group

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, and nothing ever loads that

    def save(self, checkpoint_path: str) -> None:
        """The run folder already has everything."""

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if not self._waiting and self._next_number >= self._budget:
            return str(Searcher.FINISHED)
        # A trial exists only once workers are free for it, so it is sampled from the latest results.
        group = self._pool.lease()
        if group is None:
            return None
        trial = self._waiting.pop(0) if self._waiting else self._new_trial()
        self._run.add_trial(trial.model_copy(update={"resources": self._run.info.spec.resources}))
        self._leases[trial_id] = (trial.number, group)
        after = len(self._run.checkpoints_of(trial.number))
        return trial.settings | {
            "lease": {"board": self._pool.name, "group": group, "trial": trial.number, "after": after}
        }

    def _new_trial(self) -> Trial:
        number = self._next_number
        self._next_number += 1
        return Trial(
            number=number,
            settings=self._planned[number] if number < len(self._planned) else sample(self._run, number),
            role=_ROLES.get(number) if self._run.info.kind == "search" else None,
            resources=self._run.info.spec.resources,
        )

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        number, group = self._leases.pop(trial_id)
        if error or not result:
            end = TrialEnd(reason="failed", cause="Tune lost the trial's actor. The search's log has the error.")
        else:
            end = TrialEnd(reason=result["stop"], cause=result.get("cause"))
        self._run.end_trial(number, end)
        ray.get(self._pool.board.release.remote(group))
