"""Which trial runs next, and how each one ends. Only this writes trials into the run folder."""

from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, Trial, TrialEnd
from raysearch.search.policy.ledger import Ledger
from raysearch.search.policy.sampler import Sampler
from raysearch.search.policy.stopping import Stopper


class Agenda:
    def __init__(self, run: RunFolder, waiting: list[Trial]) -> None:
        for trial in waiting:
            run.add_trial(trial.model_copy(update={"resources": run.info.spec.resources}))
        self.ledger = Ledger.of_run(run)
        self.waiting = list(waiting)  # begun earlier, and not running now
        self._run, self._planned, self._budget = run, run.info.planned_trials(), run.info.trial_budget()
        self._sampler, self._stopper = Sampler(self.ledger), Stopper(self.ledger)

    @property
    def trials_left(self) -> int:
        return len(self.waiting) + max(self._budget - len(self.ledger.trials), 0)

    def next_trial(self) -> Trial:
        if self.waiting:
            return self.waiting.pop(0)
        number = len(self.ledger.trials)
        settings = self._planned[number] if number < len(self._planned) else self._sampler.sample(number)
        trial = self._run.info.new_trial(number, settings)
        self._run.add_trial(trial)
        self.ledger.add_trial(trial)
        return trial

    def goes_on_after(self, checkpoint: Checkpoint) -> bool:
        self.ledger.add_checkpoint(checkpoint)
        if reason := checkpoint.stop or self._stopper.verdict(checkpoint.trial):
            self.end(checkpoint.trial, TrialEnd(reason=reason))
        return not reason

    def end(self, trial: int, end: TrialEnd) -> None:
        self._run.end_trial(trial, end)
        self.ledger.ended.add(trial)
