"""The trainer's state: a trial's step, its objective, and how near it is to stopping early."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raysearch.config.spec import Spec
    from raysearch.objectives.base import Evaluation
    from raysearch.runs.records import NormalEnd


@dataclass
class Progress:
    """The part of the trainer's state that is saved with the weights.

    The step also fixes the position in the data, since the batches follow from the seed.
    """

    step: int = 0
    losses: list[float] = field(default_factory=list)  # of each step since the last evaluation
    memory: Any = None  # the objective's


class TrainerState:
    """How far a trial has come. Just after an evaluation, all of it follows from the spec and the evaluations so far.

    A trial may begin with a trunk: some epochs under an objective that it has in common with other trials. It then
    branches off to the objective that its spec names.
    """

    def __init__(self, spec: Spec, evaluations: Iterable[Evaluation] = ()) -> None:
        self._trial_objective = spec.new_objective()
        self._patience = spec.train.patience
        self._trunk_epochs = spec.trunk_epochs
        self._epochs = spec.train.epochs
        self.objective = spec.trunk_objective() if self._trunk_epochs else self._trial_objective
        self._epoch = 0.0
        self._last_epoch = math.inf  # set when the trial branches off
        self.step = 0
        self.losses: list[float] = []  # of each step since the last evaluation
        self.points: list[tuple[float, float]] = []  # (score, gap) of each evaluation
        self._stale_evaluations = 0  # since the trial last added a point to its own front
        for evaluation in evaluations:
            self.record_evaluation(evaluation)

    @property
    def in_trunk(self) -> bool:
        return self.objective is not self._trial_objective

    @property
    def _is_out_of_patience(self) -> bool:
        return self._patience is not None and self._stale_evaluations >= self._patience

    def record_evaluation(self, evaluation: Evaluation) -> None:
        """Record an evaluation: count it towards patience, end the trunk if that is due, and update the objective."""
        new_score = evaluation.score
        new_gap = evaluation.gap or 0.0  # with no gap to measure, the score alone decides
        if any(score >= new_score and gap <= new_gap for score, gap in self.points):
            self._stale_evaluations += 1
        else:
            self._stale_evaluations = 0
        self.points.append((new_score, new_gap))
        self.step = evaluation.step
        self._epoch = evaluation.epoch
        self.losses = []
        if self.in_trunk and (self._epoch >= self._trunk_epochs or self._is_out_of_patience):
            self._branch_off()
        self.objective.update(evaluation)  # an adaptive lambda changes here

    def _branch_off(self) -> None:
        """Switch from the trunk's objective to the trial's.

        A trunk that has stopped improving ends early. The branch still gets all of its epochs, and fresh patience.
        """
        self.objective = self._trial_objective
        self._stale_evaluations = 0
        self.objective.memory = None  # as it is when the trunk's state is loaded
        self._last_epoch = self._epoch + self._epochs - self._trunk_epochs

    def progress(self) -> Progress:
        return Progress(self.step, list(self.losses), copy.deepcopy(self.objective.memory))

    def go_to(self, progress: Progress) -> None:
        """Restore saved progress, which may lie between two evaluations."""
        self.step = progress.step
        self.losses = list(progress.losses)
        self.objective.memory = progress.memory

    def stop(self, total_steps: int) -> NormalEnd | None:
        """Return the reason why the trial ends here, or None if it goes on."""
        if self.step == total_steps or self._epoch >= self._last_epoch - 1e-9:
            return "epochs"
        return "patience" if self._is_out_of_patience else None
