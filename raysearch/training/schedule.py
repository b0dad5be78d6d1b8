"""A stretch is the training between two evaluations. Its key names all that has reached the gradient by its end.

Trials whose keys agree are, so far, the same computation.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

from raysearch.config.space import Range
from raysearch.config.spec import Spec
from raysearch.data.batches import Layout
from raysearch.runs.records import Checkpoint
from raysearch.training.position import Position


class Schedule:
    """One trial's way through its stretches."""

    def __init__(self, spec: Spec, train_size: int) -> None:
        self.spec, train, resources = spec, spec.train, spec.resources
        self.epoch_steps = math.ceil(train_size / train.batch_size)
        self.total_steps = train.epochs * self.epoch_steps
        # The length of a trial acts through the schedule alone, and patience only ends it.
        idle = {"patience", "eval_every"} | ({"epochs"} if train.schedule == "constant" else set())
        self._constants = [
            spec.model.model_dump(),
            train.model_dump(exclude=idle),
            # These change the dropout masks, or the rounding.
            repr(Layout.of(train.batch_size, resources)),
            resources.model_dump(include={"cpus_per_worker", "zero_stage", "offload_optimizer", "deepspeed"}),
        ]

    def end_of_stretch(self, position: Position) -> int:
        interval = self.spec.train.eval_every or self.epoch_steps
        return min((len(position.points) + 1) * interval, self.total_steps)

    def _objective_in_force(self, position: Position) -> list[Any]:
        objective = self.spec.objective
        if objective.mode in ("fixed", "adaptive"):
            return [position.lambda_, objective.power] if position.lambda_ > 0 else []
        return [objective.mode, objective.dro_step_size if objective.mode == "group_dro" else None]

    def key(self, position: Position, before: Sequence[Checkpoint]) -> str:
        """Of the stretch that follows the checkpoints `before`."""
        parts = [before[-1].stretch if before else None, self._constants, self._objective_in_force(position)]
        text = json.dumps([*parts, self.end_of_stretch(position)], sort_keys=True)
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    def follows(self, checkpoints: Sequence[Checkpoint]) -> bool:
        """Whether this trial would have made exactly these checkpoints of another."""
        position = Position.after(self.spec)
        for count, checkpoint in enumerate(checkpoints):
            if position.stop(self.spec, self.total_steps):
                return False
            if self.key(position, checkpoints[:count]) != checkpoint.stretch:
                return False
            position.take(self.spec, checkpoint)
        return True


def can_be_drawn_again(spec: Spec, checkpoints: Sequence[Checkpoint]) -> bool:
    """Whether a sampled trial may well follow these checkpoints: no number from a range has shaped them."""
    mode = checkpoints[0].mode
    acting = {"objective.dro_step_size"} if mode == "group_dro" else set()
    if any(checkpoint.lambda_ > 0 for checkpoint in checkpoints):
        names = ("lambda", "power") if mode == "fixed" else ("epsilon", "step_size", "power")
        acting = {f"objective.{name}" for name in names}
    ranges = {key for key, dimension in spec.space.items() if isinstance(dimension, Range)}
    shaping = {key for key in ranges if not key.startswith("objective.")} - {"train.patience", "train.epochs"}
    return not shaping and not ranges & acting
