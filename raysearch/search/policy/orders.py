"""The orders that the trial queue gives to workers: train a trial, fit the probes, or encode audio for them.

A slot is the capacity for one trial. Its workers carry out one order at a time.
"""

from dataclasses import dataclass
from typing import Literal

from raysearch.corpus.folds import REFIT
from raysearch.runs.folder import RunFolder

Task = Literal["train", "probes", "encode"]  # the last two are for all of the run's probes, and for no trial


@dataclass(frozen=True)
class Order:
    """One piece of work for a slot. To `train` is to train `trial`, and report each evaluation past `after`."""

    trial: int
    after: int
    fold: int | None = None
    task: Task = "train"

    @property
    def name(self) -> str:
        if self.task != "train":
            return self.task
        trial_name = f"t{self.trial:03d}"
        if self.fold is None:
            return trial_name
        if self.fold == REFIT:
            return f"{trial_name}-refit"
        return f"{trial_name}-f{self.fold:02d}"


class ProbeOrders:
    """The orders by which workers fit a search's probes, if the driver has not fitted them.

    One slot fits the probes. Slots whose trials must wait for the probes help to encode the audio meanwhile.
    """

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
