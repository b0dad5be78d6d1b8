"""Who is to blame when a GPU runs out of memory or fails.

Such an error counts against the GPU, since it may be occupied or broken, and the trial is tried again. A node is left
out once one of its GPUs has failed `MAX_IN_A_ROW` times with no checkpoint in between.

A trial whose settings change the model or the batch may simply be too large. On a GPU that has worked before, its
errors count only once against that GPU, and the trial itself fails after `MAX_IN_A_ROW` of them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from raysearch.config.spec import Spec
from raysearch.search.runtime.node_faults import NodeFault

MAX_IN_A_ROW = 3


def may_need_more_memory(trial: Spec, run: Spec) -> bool:
    """Whether the trial has another model or another batch size than the run's own."""
    is_same_model = trial.model.model_dump(exclude={"probe"}) == run.model.model_dump(exclude={"probe"})
    return not is_same_model or trial.train.batch_size != run.train.batch_size


@dataclass
class DeviceError(Exception):
    """What a worker sends when its GPU has failed. It must survive pickling."""

    fault: NodeFault
    device: str  # the node and the GPU on it
    order: str  # its name. With folds, a trial has several orders
    trial: int
    may_be_too_large: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceError, (self.fault, self.device, self.order, self.trial, self.may_be_too_large)


class DeviceErrors:
    """The errors of one search. They are counted by GPU, or a node's other GPUs would hide the one that fails."""

    def __init__(self) -> None:
        self.by_order: Counter[str] = Counter()
        self._against_trial: Counter[int] = Counter()
        self._in_a_row: dict[str, list[int]] = defaultdict(list)  # by device, the trial of each error
        self._have_worked: set[str] = set()

    def note_checkpoint(self, devices: Iterable[str]) -> None:
        for device in devices:
            self._have_worked.add(device)
            self._in_a_row[device].clear()

    def blame(self, error: DeviceError) -> Literal["node", "trial"] | None:
        """Record an error, and return who is to blame, or None if it is too early to tell."""
        self.by_order[error.order] += 1
        in_a_row = self._in_a_row[error.device]
        is_trial_suspect = error.may_be_too_large and error.device in self._have_worked
        if is_trial_suspect:
            self._against_trial[error.trial] += 1
            if self._against_trial[error.trial] >= MAX_IN_A_ROW:
                return "trial"
        if not (is_trial_suspect and error.trial in in_a_row):
            in_a_row.append(error.trial)
        return "node" if len(in_a_row) >= MAX_IN_A_ROW else None
