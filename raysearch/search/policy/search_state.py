"""The state of a search in the driver's memory, so that deciding about a trial need not read the run folder."""

from collections.abc import Iterable
from typing import get_args

from raysearch.config.plan import Plan
from raysearch.results.front import Front, Point
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, EarlyStop, RunInfo, Trial, TrialEnd


class SearchState:
    def __init__(self, info: RunInfo, plan: Plan) -> None:
        self.info = info
        self.plan = plan
        self.trials: dict[int, Trial] = {}
        self.rows: dict[int, list[Point]] = {}  # by trial, a point for each of its checkpoints
        self.ended: set[int] = set()
        self.stopped: set[int] = set()  # the trials that were stopped early
        self.erm: set[int] = set()  # the trials with that role

    @classmethod
    def of_run(cls, run: RunFolder) -> "SearchState":
        search_state = cls(run.info, run.plan)
        checkpoints = run.checkpoints()  # first, so that each one's trial is known even while the search goes on
        for trial in run.trials():
            search_state.add_trial(trial)
        for checkpoint in checkpoints:
            search_state.add_checkpoint(checkpoint)
        for number, end in run.trial_ends().items():
            if number in search_state.trials:
                search_state.end(number, end)
        return search_state

    def add_trial(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        self.rows.setdefault(trial.number, [])
        if trial.role == "erm":
            self.erm.add(trial.number)

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        rows = self.rows[checkpoint.trial]
        if checkpoint.evaluation > len(rows):  # a trial's actor that Tune has restarted reports again
            rows.append(Point.of(checkpoint, self.trials[checkpoint.trial]))

    def end(self, trial: int, end: TrialEnd) -> None:
        self.ended.add(trial)
        if end.reason in get_args(EarlyStop):
            self.stopped.add(trial)

    def front(self, numbers: Iterable[int]) -> Front:
        """Return the front of these trials. ERM is always among them, since it sets the collapse line."""
        trials = sorted({*self.erm, *numbers})
        return Front.of_rows([row for trial in trials for row in self.rows.get(trial, [])], self.info)
