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
from raysearch.training.step_memory import StepPlan
from raysearch.training.trainer_state import TrainerState

if TYPE_CHECKING:
    from raysearch.config.sections import Train
    from raysearch.config.spec import Spec


class Diverged(TrainingError):
    """The loss is no longer finite. It is raised on every rank at once."""


def learning_rate(train: Train, step: int, total_steps: int) -> float:
    """Return the rate for a step, counted from 0: a linear warm-up, and then the decay that `train.schedule` names."""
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
    trainer: TrainerState,
    rate: float,
    plan: StepPlan | None = None,
) -> float:
    """Take one optimiser step on the windows `rows`, and return their mean loss.

    Every rank is given all of the rows, and runs its share of the micro-batches. The objective gives each cell a
    weight, and the gradient is that of the weighted sum of the windows' losses. A window counts for its share of its
    recording, both in the loss and in the size of its cell. With no `plan`, the batch is cut as the spec says.
    """
    objective = trainer.objective
    shares = examples.windows.shares
    layout = Layout.of(spec.train.batch_size, spec.resources)
    if plan:
        layout = plan.layout
        engine.network.recompute(plan.recomputed_share)
    micro_batches = layout.cut(rows, examples.lengths)
    rank_indices = range(engine.rank, len(micro_batches), engine.world_size)  # the micro-batches that this rank runs

    label_count = len(examples.task.labels)
    table_shape: tuple[int, ...]
    if objective.by_class:
        weighted_cells = cells.within_classes(examples.targets, label_count)
        table_shape = (cells.shape[0], label_count, -1)
    else:
        weighted_cells = cells
        table_shape = cells.shape
    counts = weighted_cells.take(rows).sums(shares[rows])

    swap_draws = np.random.default_rng([spec.train.seed, trainer.step, 1]).random(len(rows))
    swapped_rows = set(rows[swap_draws < spec.train.gender_swap])
    # In each step a window is heard once, as recorded or as one of its altered copies.
    drawn = np.random.default_rng([spec.train.seed, trainer.step, 2]).integers(
        1 + (spec.train.copies or 0), size=len(rows)
    )
    versions = dict(zip(rows.tolist(), drawn.tolist(), strict=True))

    # The corrections for skew come from the whole training split, and not from this batch.
    label_counts = cells.label_counts(examples.targets, label_count, shares)
    offsets = objective.settings.logit_offsets(label_counts)
    label_weights = objective.settings.label_weights(label_counts)

    def forward(index: int) -> Tensor:
        """Return the loss of each window of one micro-batch."""
        # Seeded by the micro-batch, so both passes, and a replay in one process, draw the same dropout masks.
        torch.manual_seed(int(np.random.SeedSequence([spec.train.seed, trainer.step, index]).generate_state(1)[0]))
        micro_batch = micro_batches[index]
        # A rank with no rows must still run the model, or the others would wait for it for ever.
        input_rows = micro_batch if len(micro_batch) else rows[:1]
        cell = (cells.language[input_rows], cells.group[input_rows])
        targets = examples.targets[input_rows]
        batch = replace(examples.batch(input_rows, swapped_rows, versions), offsets=torch.from_numpy(offsets[cell]))
        scores = engine.forward(batch)
        losses = objective.losses(scores, torch.from_numpy(targets).to(scores.device, torch.int64))
        if losses.shape != (len(input_rows),):
            raise UserError(f"The losses of {objective.mode} must be one number for each utterance.")
        factors = torch.from_numpy(label_weights[(*cell, targets)] * shares[input_rows]).to(losses)
        return (losses * factors)[: len(micro_batch)]

    def sum_by_cell(index: int, losses: Tensor) -> np.ndarray:
        return weighted_cells.take(micro_batches[index]).sums(losses.detach().cpu().numpy())

    def sum_over_ranks(sums: np.ndarray) -> np.ndarray:
        """All ranks check the same total, so they agree on whether the loss is finite."""
        sums = engine.total(sums)
        if not np.isfinite(sums).all():
            raise Diverged(f"The loss is not finite at step {trainer.step + 1}. Lower the learning rate or lambda.")
        return sums

    # The weights depend on the cells' losses over the whole batch. With one micro-batch per rank its forward
    # pass gives them; with more, they cost a first pass without gradients.
    loss_sums = np.zeros(weighted_cells.shape)
    reusable_losses = None
    if objective.needs_losses:
        if len(rank_indices) == 1:
            reusable_losses = forward(rank_indices[0])
            loss_sums = sum_over_ranks(sum_by_cell(rank_indices[0], reusable_losses))
        else:
            with torch.no_grad():
                first_pass = [sum_by_cell(index, forward(index)) for index in rank_indices]
                loss_sums = sum_over_ranks(np.sum(first_pass, axis=0))
    cell_weights = objective.weights(loss_sums.reshape(table_shape), counts.reshape(table_shape)).ravel()
    if cell_weights.size != counts.size or not np.isfinite(cell_weights[counts.ravel() > 0]).all():
        raise UserError(f"The weights of {objective.mode} must be one finite number for each cell.")

    rank_loss_sums = np.zeros(weighted_cells.shape)
    for index in rank_indices:
        losses = forward(index) if reusable_losses is None else reusable_losses
        weights = torch.from_numpy(cell_weights[weighted_cells.take(micro_batches[index]).index]).to(losses)
        engine.backward((weights * losses).sum())
        rank_loss_sums += sum_by_cell(index, losses)
    mean_loss = float(sum_over_ranks(rank_loss_sums).sum() / counts.sum())
    engine.step(spec.train, rate)
    trainer.step += 1
    return mean_loss
