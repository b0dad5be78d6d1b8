"""Which trial runs next, and how each one ends. Only this writes trials into the run folder."""

from collections import deque

from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, Trial, TrialEnd
from raysearch.search.policy.orders import Order, ProbeOrders, Task
from raysearch.search.policy.proposer import Proposer
from raysearch.search.policy.stopping import Stopper
from raysearch.search.policy.study_state import StudyState
from raysearch.search.policy.trunks import Part, Trunks


class TrialQueue:
    def __init__(self, run: RunFolder, waiting: list[Trial]) -> None:
        for trial in waiting:
            run.add_trial(trial.model_copy(update={"resources": run.info.spec.resources}))
        self.study_state = StudyState.of_run(run)
        self._run, self._budget = run, run.plan.budget
        self._proposer, self._stopper = Proposer(self.study_state), Stopper(self.study_state)
        self._ready: deque[Part] = deque()
        self._unbegun = deque(trial.number for trial in waiting)
        self._trunks = Trunks(self.study_state)
        self.probes = ProbeOrders(run)
        for checkpoint in run.starting_points():
            self._trunks.note(checkpoint, None)

    @property
    def trials_left(self) -> int:
        return len(self._unbegun) + max(self._budget - len(self.study_state.trials), 0)

    def next_order(self) -> Order | None:
        """None if there is nothing to train, or nothing until a running trial has come further."""
        order = self.probes.next_order()
        if order or self.probes.hold_up_trials:
            return order
        while not (part := next((own for own in self._ready if not self._trunks.must_wait(*own)), None)):
            # A sampled trial that waits is enough: later ones are better sampled when there are results.
            if not self.trials_left or any(number >= len(self.study_state.plan.listed) for number, _ in self._ready):
                return None
            self._begin(self._unbegun.popleft() if self._unbegun else self._new_trial())
        self._ready.remove(part)
        self._trunks.running.add(part)
        number, fold = part
        return Order(number, self._reported(number, fold), fold)

    def end_probe_order(self, task: Task) -> None:
        """The trials then start from the best probes' settings."""
        self.probes.end(task)
        if task == "probes":
            self.study_state.plan = self._run.plan
            self._budget = self.study_state.plan.budget
            self._proposer = Proposer(self.study_state)

    def _new_trial(self) -> int:
        number = len(self.study_state.trials)
        trial = self._run.info.new_trial(number, self._proposer.next_settings())
        self._run.add_trial(trial)
        self.study_state.add_trial(trial)
        return number

    def _begin(self, trial: int) -> None:
        self._ready.append((trial, None))

    def _reported(self, trial: int, fold: int | None) -> int:
        return len(self.study_state.rows[trial])

    def postpone(self, trial: int, fold: int | None) -> None:
        self._trunks.running.discard((trial, fold))
        self._ready.append((trial, fold))

    def goes_on_after(self, checkpoint: Checkpoint, fold: int | None = None) -> bool:
        self.study_state.add_checkpoint(checkpoint)
        self._trunks.note(checkpoint, fold)
        if reason := checkpoint.stop or self._stopper.verdict(checkpoint.trial):
            self.end(checkpoint.trial, TrialEnd(reason=reason))
        return not reason

    def end(self, trial: int, end: TrialEnd, fold: int | None = None) -> None:
        self._trunks.running.discard((trial, fold))
        self._run.end_trial(trial, end)
        self.study_state.end(trial, end)
