"""The orders by which workers fit a search's probes, where the driver has not."""

from raysearch.runs.folder import RunFolder
from raysearch.search.policy.orders import Order, Task


class ProbeOrders:
    """One slot fits the probes. Slots whose trials must wait for them help to encode the audio meanwhile."""

    def __init__(self, run: RunFolder) -> None:
        self.are_unfinished = run.lacks_probes()
        self._precede_trials = run.probe_plan.precedes_trials
        self._is_ordered = False
        self._is_encoded = False

    @property
    def hold_up_trials(self) -> bool:
        return self.are_unfinished and self._precede_trials

    def next_order(self) -> Order | None:
        if self.are_unfinished and not self._is_ordered:
            self._is_ordered = True
            return Order(0, 0, task="probes")
        if self.hold_up_trials and not self._is_encoded:
            return Order(0, 0, task="encode")
        return None

    def postpone(self, task: Task) -> None:
        if task == "probes":
            self._is_ordered = False

    def end(self, task: Task) -> None:
        self._is_encoded = True
        if task == "probes":
            self.are_unfinished = False
