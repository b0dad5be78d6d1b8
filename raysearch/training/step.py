"""One optimiser step, whose result does not depend on how the batch is cut."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from raysearch.errors import TrainingError, UserError
from raysearch.fairness.cells import Cells
from raysearch.model.examples import Examples
from raysearch.training.batches import Layout
from raysearch.training.engine import Engine
from raysearch.training.trainer_state import TrainerState

if TYPE_CHECKING:
    from raysearch.config.sections import Train
    from raysearch.config.spec import Spec


class Diverged(TrainingError):
    """Raised on every rank at once."""


def learning_rate(train: Train, step: int, total_steps: int) -> float:
    if step < train.warmup_steps:
        return train.learning_rate * (step + 1) / train.warmup_steps
    done = (step - train.warmup_steps) / (total_steps - train.warmup_steps)
    factor = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return train.learning_rate * factor[train.schedule]


def train_step(
    engine: Engine,
    spec: Spec,
    examples: Examples,
    cells: Cells,
    rows: np.ndarray,
    position: TrainerState,
    rate: float,
) -> float:
    """Train on the windows `rows`, which all ranks are given whole, and return their mean loss.

    A window counts for its share of its recording, in the loss and in the size of its cell.
    """
    shares = examples.windows.shares
    micro_batches = Layout.of(spec.train.batch_size, spec.resources).cut(rows, examples.lengths)
    mine = range(engine.rank, len(micro_batches), engine.world_size)
    labels = len(examples.task.labels)
    weighed = cells.within_classes(examples.targets, labels) if position.objective.by_class else cells
    table_shape = (cells.shape[0], labels, -1) if position.objective.by_class else cells.shape
    counts = weighed.take(rows).sums(shares[rows])
    swapped = set(
        rows[np.random.default_rng([spec.train.seed, position.step, 1]).random(len(rows)) < spec.train.gender_swap]
    )
    skew = position.objective.settings
    label_counts = cells.label_counts(examples.targets, labels, shares)
    offsets, label_weights = skew.logit_offsets(label_counts), skew.label_weights(label_counts)

    def losses(index: int) -> Tensor:
        # Seeded by the micro-batch, so both passes, and a replay in one process, draw the same dropout masks.
        torch.manual_seed(int(np.random.SeedSequence([spec.train.seed, position.step, index]).generate_state(1)[0]))
        part = micro_batches[index]
        # A rank with no rows must still run the model, or the others would wait for it for ever.
        run = part if len(part) else rows[:1]
        cell, target = (cells.language[run], cells.group[run]), examples.targets[run]
        scores = engine.forward(replace(examples.batch(run, swapped), offsets=torch.from_numpy(offsets[cell])))
        loss = position.objective.losses(scores, torch.from_numpy(target).to(scores.device, torch.int64))
        if loss.shape != (len(run),):
            raise UserError(f"The losses of {position.objective.mode} must be one number for each utterance.")
        return (loss * torch.from_numpy(label_weights[(*cell, target)] * shares[run]).to(loss))[: len(part)]

    def cell_sums(index: int, loss: Tensor) -> np.ndarray:
        return weighed.take(micro_batches[index]).sums(loss.detach().cpu().numpy())

    def agreed(sums: np.ndarray) -> np.ndarray:
        sums = engine.total(sums)
        if not np.isfinite(sums).all():
            raise Diverged(f"The loss is not finite at step {position.step + 1}. Lower the learning rate or lambda.")
        return sums

    # The weights depend on the cells' losses over the whole batch. With one micro-batch per rank its forward
    # pass gives them; with more, they cost a first pass without gradients.
    sums, only = np.zeros(weighed.shape), None
    if position.objective.needs_losses:
        if len(mine) == 1:
            only = losses(mine[0])
            sums = agreed(cell_sums(mine[0], only))
        else:
            with torch.no_grad():
                sums = agreed(np.sum([cell_sums(index, losses(index)) for index in mine], axis=0))
    weights = position.objective.weights(sums.reshape(table_shape), counts.reshape(table_shape)).ravel()
    if weights.size != counts.size or not np.isfinite(weights[counts.ravel() > 0]).all():
        raise UserError(f"The weights of {position.objective.mode} must be one finite number for each cell.")

    seen = np.zeros(weighed.shape)
    for index in mine:
        loss = losses(index) if only is None else only
        weight = torch.from_numpy(weights[weighed.take(micro_batches[index]).index]).to(loss)
        engine.backward((weight * loss).sum())
        seen += cell_sums(index, loss)
    mean_loss = float(agreed(seen).sum() / counts.sum())
    engine.step(spec.train, rate)
    position.step += 1
    return mean_loss
