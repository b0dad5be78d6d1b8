"""Where a trial stands. At an evaluation, it follows from the trial's settings and its records."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raysearch.config.spec import Spec
    from raysearch.objectives.base import Evaluation
    from raysearch.runs.records import Stop


@dataclass
class Progress:
    """What is saved with the weights. The step fixes the data position, since batches follow from the seed."""

    step: int = 0
    losses: list[float] = field(default_factory=list)  # of each step since the last evaluation
    memory: Any = None  # the objective's


class TrainerState:
    def __init__(self, spec: Spec, evaluations: Iterable[Evaluation] = ()) -> None:
        self._own, self._patience = spec.new_objective(), spec.train.patience
        self._trunk_epochs, self._epochs = spec.trunk_epochs, spec.train.epochs
        self.objective = spec.trunk_objective() if self._trunk_epochs else self._own
        self._epoch, self._last_epoch = 0.0, math.inf
        self.step, self.losses = 0, list[float]()
        self.points: list[tuple[float, float]] = []  # (score, gap) of each evaluation
        self._stale = 0  # evaluations since the trial last added to its own front
        for evaluation in evaluations:
            self.take(evaluation)

    @property
    def in_trunk(self) -> bool:
        return self.objective is not self._own

    @property
    def _is_out_of_patience(self) -> bool:
        return self._patience is not None and self._stale >= self._patience

    def take(self, evaluation: Evaluation) -> None:
        """An evaluation updates the objective, and counts towards patience."""
        point = (evaluation.score, evaluation.gap or 0.0)  # with no gap to measure, score alone decides
        is_matched = any(score >= point[0] and gap <= point[1] for score, gap in self.points)
        self._stale = self._stale + 1 if is_matched else 0
        self.points.append(point)
        self.step, self._epoch, self.losses = evaluation.step, evaluation.epoch, []
        if self.in_trunk and (self._epoch >= self._trunk_epochs or self._is_out_of_patience):
            self._branch_off()
        self.objective.update(evaluation)

    def _branch_off(self) -> None:
        """A trunk that has stopped improving ends early. The branch still gets its epochs, and patience of its own."""
        self.objective, self._stale = self._own, 0
        self.objective.memory = None  # as when the trunk's state is loaded
        self._last_epoch = self._epoch + self._epochs - self._trunk_epochs

    def progress(self) -> Progress:
        return Progress(self.step, list(self.losses), copy.deepcopy(self.objective.memory))

    def go_to(self, progress: Progress) -> None:
        self.step, self.losses, self.objective.memory = progress.step, list(progress.losses), progress.memory

    def stop(self, total_steps: int) -> Stop | None:
        if self.step == total_steps or self._epoch >= self._last_epoch - 1e-9:
            return "epochs"
        return "patience" if self._is_out_of_patience else None
