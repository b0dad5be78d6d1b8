"""A trial's evaluation intervals. An interval is the training between two evaluations.

Each interval has a key, which is a hash of everything that has affected the gradients by its end. Two trials whose
keys agree have so far done the same computation, so one can take over the checkpoints of the other.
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
        self.spec = spec
        train = spec.train
        resources = spec.resources
        self.epoch_steps = math.ceil(train_size / train.batch_size)
        self.total_steps = train.epochs * self.epoch_steps
        # Every setting counts unless it is named here. The number of epochs acts only through the rate's schedule.
        ignored_keys = {"patience", "eval_every"}
        if train.schedule == "constant":
            ignored_keys.add("epochs")
        user_classes = [name for name in (spec.model.backbone, spec.objective.mode) if user_code.is_import_path(name)]
        self._constants = [
            upgrade.model_in_a_sharing_key(spec.model),
            train.model_dump(exclude=ignored_keys, exclude_none=True),
            # These change the dropout masks, or the rounding.
            repr(Layout.of(train.batch_size, resources)),
            resources.model_dump(include={"cpus_per_worker", "zero_stage", "offload_optimizer", "deepspeed"}),
            *map(user_code.digest_in_use, user_classes),
        ]

    def end_of_interval(self, trainer: TrainerState) -> int:
        """Return the step after which the trial is next evaluated."""
        interval = self.spec.train.eval_every or self.epoch_steps
        return min((len(trainer.points) + 1) * interval, self.total_steps)

    def key(self, trainer: TrainerState, before: Sequence[Checkpoint]) -> str:
        """Return the key of the interval that follows the checkpoints `before`."""
        previous_key = before[-1].stretch if before else None
        parts = [previous_key, self._constants, trainer.objective.in_force(), self.end_of_interval(trainer)]
        text = json.dumps(parts, sort_keys=True)
        return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()

    def follows(self, checkpoints: Sequence[Checkpoint]) -> bool:
        """Return whether this trial would have made exactly these checkpoints, which are another trial's."""
        trainer = TrainerState(self.spec)
        for count, checkpoint in enumerate(checkpoints):
            if trainer.stop(self.total_steps):
                return False
            if self.key(trainer, checkpoints[:count]) != checkpoint.stretch:
                return False
            trainer.record_evaluation(checkpoint)
        return True
