"""What the driver knows of a search, in memory: no question about it reads the run folder."""

from collections.abc import Iterable

from raysearch.analysis.front import Front, Point
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, RunInfo, Trial


class Ledger:
    def __init__(self, info: RunInfo) -> None:
        self.info = info
        self.trials: dict[int, Trial] = {}
        self.rows: dict[int, list[Point]] = {}
        self.ended: set[int] = set()
        self.erm: set[int] = set()  # the trials with that role

    @classmethod
    def of_run(cls, run: RunFolder) -> "Ledger":
        ledger, checkpoints = cls(run.info), run.checkpoints()
        for trial in run.trials():
            ledger.add_trial(trial)
        for checkpoint in checkpoints:
            ledger.add_checkpoint(checkpoint)
        ledger.ended = set(run.trial_ends()) & ledger.trials.keys()
        return ledger

    def add_trial(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        self.rows.setdefault(trial.number, [])
        if trial.role == "erm":
            self.erm.add(trial.number)

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        rows = self.rows[checkpoint.trial]
        if checkpoint.evaluation > len(rows):  # a trial's actor that Tune has restarted reports again
            rows.append(Point.of(checkpoint, self.trials[checkpoint.trial]))

    def front(self, numbers: Iterable[int]) -> Front:
        """Of these trials. ERM is always among them, since it sets the collapse line."""
        return Front.of_rows([row for n in sorted({*self.erm, *numbers}) for row in self.rows.get(n, [])], self.info)
