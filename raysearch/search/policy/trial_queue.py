"""Which trial runs next, and how each one ends. Only this writes trials into the run folder."""

from collections import deque

from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, Trial, TrialEnd
from raysearch.search.policy.orders import Order, ProbeOrders, Task
from raysearch.search.policy.proposer import Proposer
from raysearch.search.policy.search_state import SearchState
from raysearch.search.policy.stopping import Stopper
from raysearch.search.policy.trunks import Part, Trunks


class TrialQueue:
    """Gives out orders, and records their results. The unfinished trials in `waiting` come before new ones."""

    def __init__(self, run: RunFolder, waiting: list[Trial]) -> None:
        for trial in waiting:
            run.add_trial(trial.model_copy(update={"resources": run.info.spec.resources}))
        self.search_state = SearchState.of_run(run)
        self._run = run
        self._budget = run.plan.budget
        self._proposer = Proposer(self.search_state)
        self._stopper = Stopper(self.search_state)
        self._ready: deque[Part] = deque()  # begun, and waiting for a slot or for their trunk
        self._unbegun = deque(trial.number for trial in waiting)
        self._trunks = Trunks(self.search_state)
        self.probes = ProbeOrders(run)
        for checkpoint in run.starting_points():
            self._trunks.note(checkpoint, None)

    @property
    def trials_left(self) -> int:
        return len(self._unbegun) + max(self._budget - len(self.search_state.trials), 0)

    def next_order(self) -> Order | None:
        """Return the next order, or None if there is none, or none until a running trial has come further."""
        order = self.probes.next_order()
        if order or self.probes.hold_up_trials:
            return order
        while (part := self._first_runnable()) is None:
            # A sampled trial that waits is enough: later ones are better sampled when there are results.
            if not self.trials_left or self._has_waiting_sampled_trial():
                return None
            self._begin(self._unbegun.popleft() if self._unbegun else self._new_trial())
        self._ready.remove(part)
        self._trunks.running.add(part)
        number, fold = part
        return Order(number, self._reported(number, fold), fold)

    def _first_runnable(self) -> Part | None:
        for trial, fold in self._ready:
            if not self._trunks.must_wait(trial, fold):
                return trial, fold
        return None

    def _has_waiting_sampled_trial(self) -> bool:
        return any(trial >= len(self.search_state.plan.listed) for trial, _ in self._ready)

    def end_probe_order(self, task: Task) -> None:
        """Record that an order for the probes is done. Once they are fitted, trials start from their best settings."""
        self.probes.end(task)
        if task == "probes":
            self.search_state.plan = self._run.plan
            self._budget = self.search_state.plan.budget
            self._proposer = Proposer(self.search_state)

    def _new_trial(self) -> int:
        number = len(self.search_state.trials)
        trial = self._run.info.new_trial(number, self._proposer.next_settings())
        self._run.add_trial(trial)
        self.search_state.add_trial(trial)
        return number

    def _begin(self, trial: int) -> None:
        self._ready.append((trial, None))

    def _reported(self, trial: int, fold: int | None) -> int:
        """Return how many of the trial's evaluations its workers need not report again."""
        return len(self.search_state.rows[trial])

    def postpone(self, trial: int, fold: int | None) -> None:
        """Put back a trial that has lost its workers through no fault of its own."""
        self._trunks.running.discard((trial, fold))
        self._ready.append((trial, fold))

    def goes_on_after(self, checkpoint: Checkpoint, fold: int | None = None) -> bool:
        """Record a checkpoint, and return whether its trial goes on."""
        self.search_state.add_checkpoint(checkpoint)
        self._trunks.note(checkpoint, fold)
        reason = checkpoint.stop or self._stopper.verdict(checkpoint.trial)
        if reason:
            self.end(checkpoint.trial, TrialEnd(reason=reason))
        return not reason

    def end(self, trial: int, end: TrialEnd, fold: int | None = None) -> None:
        self._trunks.running.discard((trial, fold))
        self._run.end_trial(trial, end)
        self.search_state.end(trial, end)
