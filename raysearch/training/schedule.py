"""A trial's schedule of stretches. A stretch is the training between two evaluations.

Its key names all that has reached the gradient by its end. Trials whose keys agree are, so far, the same computation.
"""

import hashlib
import json
import math
from collections.abc import Sequence

from raysearch import user_code
from raysearch.config.spec import Spec
from raysearch.runs import upgrade
from raysearch.runs.records import Checkpoint
from raysearch.training.batches import Layout
from raysearch.training.trainer_state import TrainerState


class Schedule:
    def __init__(self, spec: Spec, train_size: int) -> None:
        self.spec, train, resources = spec, spec.train, spec.resources
        self.epoch_steps = math.ceil(train_size / train.batch_size)
        self.total_steps = train.epochs * self.epoch_steps
        # Every key counts unless it is named here. The length of a trial acts through the rate's schedule alone.
        idle = {"patience", "eval_every"} | ({"epochs"} if train.schedule == "constant" else set())
        self._constants = [
            upgrade.model_in_a_sharing_key(spec.model),
            train.model_dump(exclude=idle, exclude_none=True),
            # These change the dropout masks, or the rounding.
            repr(Layout.of(train.batch_size, resources)),
            resources.model_dump(include={"cpus_per_worker", "zero_stage", "offload_optimizer", "deepspeed"}),
            *map(user_code.digest_in_use, filter(user_code.is_import_path, (spec.model.backbone, spec.objective.mode))),
        ]

    def end_of_interval(self, position: TrainerState) -> int:
        interval = self.spec.train.eval_every or self.epoch_steps
        return min((len(position.points) + 1) * interval, self.total_steps)

    def key(self, position: TrainerState, before: Sequence[Checkpoint]) -> str:
        """Of the stretch that follows the checkpoints `before`."""
        parts = [before[-1].stretch if before else None, self._constants, position.objective.in_force()]
        text = json.dumps([*parts, self.end_of_interval(position)], sort_keys=True)
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    def follows(self, checkpoints: Sequence[Checkpoint]) -> bool:
        """Whether this trial would have made exactly these checkpoints of another."""
        position = TrainerState(self.spec)
        for count, checkpoint in enumerate(checkpoints):
            if position.stop(self.total_steps):
                return False
            if self.key(position, checkpoints[:count]) != checkpoint.stretch:
                return False
            position.take(checkpoint)
        return True
