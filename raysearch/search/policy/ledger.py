"""What the driver knows of a search, in memory: no question about it reads the run folder."""

from collections.abc import Iterable

from raysearch.analysis.front import Front, Row
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import RunInfo, Trial


class Ledger:
    def __init__(self, info: RunInfo) -> None:
        self.info = info
        self.trials: dict[int, Trial] = {}
        self.rows: dict[int, list[Row]] = {}
        self.ended: set[int] = set()

    @classmethod
    def of_run(cls, run: RunFolder) -> "Ledger":
        ledger, checkpoints = cls(run.info), run.checkpoints()
        for trial in run.trials():
            ledger.add_trial(trial)
        for checkpoint in checkpoints:
            ledger.add_row(checkpoint.row())
        ledger.ended = set(run.trial_ends()) & ledger.trials.keys()
        return ledger

    def add_trial(self, trial: Trial) -> None:
        self.trials[trial.number] = trial
        self.rows.setdefault(trial.number, [])

    def add_row(self, row: Row) -> None:
        rows = self.rows[row["trial"]]
        if row["evaluation"] > len(rows):  # a trial's actor that Tune has restarted reports again
            kept = ("checkpoint", "trial", "evaluation", "epoch", "lambda", "wf1", "gap", "stretch")
            rows.append({key: row[key] for key in kept} | {"role": self.trials[row["trial"]].role})

    def front(self, numbers: Iterable[int]) -> Front:
        """Of these trials. ERM is always among them, since it sets the collapse line."""
        return Front.of_rows([row for number in sorted({0, *numbers}) for row in self.rows.get(number, [])], self.info)
