"""Many probes on one training set, fitted together, so that a step is two matrix products for all of them.

Each probe minimises its own `Objective` plus a weight decay, by full-batch Nesterov steps. The inputs are
uncorrelated, so dividing each one's step by its curvature comes close to Newton's method.
"""

from collections.abc import Sequence

import numpy as np

from raysearch.errors import UserError
from raysearch.objectives import Objective
from raysearch.objectives.base import mean_weights
from raysearch.probes.training_set import TrainingSet

STEPS = 16
# How many inputs the first steps move. Those of most variance carry most of the answer, and are slowest to settle.
FIRST_WIDTHS = (64,) * 6 + (160,) * 4
RATE = 0.7
MOMENTUM = 0.7
CURVATURE = 0.15  # of the cross-entropy, for an input of variance 1
FOLLOWING = 0.2  # the share of the way to its objective's weights that a probe's weights go in a step
FIRST_REACH = 0.4  # the most that an utterance's weight changes in a step, in mean weights
MAX_REACH = 1.0
REACH_GROWS = 1.25
REACH_SHRINKS = 0.5


class ProbeOptimiser:
    def __init__(
        self, training: TrainingSet, inputs: np.ndarray, objectives: Sequence[Objective], decays: Sequence[float]
    ) -> None:
        """`inputs` are those of the training rows. A probe's penalty is decay x features / utterances x |weights|^2."""
        self.objectives = objectives
        self._training = training
        self._inputs = inputs
        self._steps_taken = 0
        labels = training.counts.shape[1]
        self._target_places = training.targets * len(inputs) + np.arange(len(inputs))  # in a flat [labels, rows]

        scale = len(training.reduced.columns) / training.counts.sum()
        self._decays = np.empty((len(objectives), 1, inputs.shape[1]), dtype=np.float32)
        self._decays[:] = scale * np.reshape(decays, (-1, 1, 1))
        self._decays[..., -1] = 0  # the bias is free

        label_counts = training.counts.transpose(0, 2, 1)  # [languages, groups + 1, labels]
        cell = (training.block_language, training.block_group)
        offsets = [objective.settings.logit_offsets(label_counts)[cell].T for objective in objectives]
        self._offsets = np.array(offsets, dtype=np.float32)  # [probes, labels, blocks]
        self._label_weights = np.array(
            [objective.settings.label_weights(label_counts)[*cell, training.block_label] for objective in objectives]
        )
        self._block_counts = training.counts[training.block_language, training.block_label, training.block_group]
        self._block_weights = np.tile(mean_weights(self._block_counts), (len(objectives), 1))  # [probes, blocks]
        self._last_change = np.zeros_like(self._block_weights)
        self._reach = np.full(len(objectives), FIRST_REACH)

        self.weights = np.zeros((len(objectives), labels, inputs.shape[1]), dtype=np.float32)
        self.mean_losses = np.zeros(len(objectives))
        self._velocity = np.zeros_like(self.weights)

    def step(self) -> None:
        width = self._inputs.shape[1]
        if self._steps_taken < len(FIRST_WIDTHS):
            width = FIRST_WIDTHS[self._steps_taken]
        moved = slice(-width, None)  # the inputs of most variance come last
        self._steps_taken += 1
        weights = self.weights[..., moved]
        velocity = self._velocity[..., moved]
        gradient = self.gradient(weights + MOMENTUM * velocity, is_damped=True)
        # A penalty that weighs some cells heavily makes the loss that much more curved.
        total_weight = np.abs(self._block_weights * self._label_weights) @ self._block_counts
        steepness = np.maximum(total_weight, 1).astype(np.float32)[:, None, None]
        curvature = steepness * CURVATURE * self._training.variances[moved] + 2 * self._decays[..., moved] + 1e-8
        velocity *= MOMENTUM
        velocity -= RATE * gradient / curvature
        weights += velocity

    def gradient(self, weights: np.ndarray, is_damped: bool = False) -> np.ndarray:
        """Return the gradient [probes, labels, inputs] at `weights`, which may cover only the last inputs.

        It is exact unless `is_damped` is set, in which case the blocks' weights lag behind the objective's.
        """
        training = self._training
        probes, labels, width = weights.shape
        inputs = self._inputs[:, -width:]
        logits = (weights.reshape(probes * labels, -1) @ inputs.T).reshape(probes, labels, -1)
        logits += np.repeat(self._offsets, training.block_sizes, axis=2)
        losses, slopes = self._losses_and_slopes(logits)

        sums = np.add.reduceat(losses * training.shares, training.block_starts, axis=1) * self._label_weights
        self.mean_losses = sums.sum(axis=1) / self._block_counts.sum()
        self._update_block_weights(sums, is_damped)
        block_weights = (self._block_weights * self._label_weights).astype(np.float32)
        row_weights = np.repeat(block_weights, training.block_sizes, axis=1) * training.shares
        slopes *= row_weights[:, None]
        loss_gradient = (slopes.reshape(probes * labels, -1) @ inputs).reshape(weights.shape)
        return loss_gradient + 2 * self._decays[..., -width:] * weights

    def _losses_and_slopes(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's loss [probes, rows] and its derivative by the logits, which overwrites `logits`."""
        by_autograd = {
            probe: _losses_and_slopes_by_autograd(objective, logits[probe], self._training.targets)
            for probe, objective in enumerate(self.objectives)
            if type(objective).losses is not Objective.losses
        }
        flat = logits.reshape(len(logits), -1)
        logits -= logits.max(axis=1, keepdims=True)
        target_logits = flat.take(self._target_places, axis=1)
        slopes = np.exp(logits, out=logits)
        totals = slopes.sum(axis=1)
        slopes /= totals[:, None]
        flat[:, self._target_places] -= 1
        losses = np.log(totals) - target_logits
        for probe, (probe_losses, probe_slopes) in by_autograd.items():
            losses[probe] = probe_losses
            slopes[probe] = probe_slopes
        return losses, slopes

    def _update_block_weights(self, sums: np.ndarray, is_damped: bool) -> None:
        for probe, objective in enumerate(self.objectives):
            if not np.isfinite(sums[probe]).all():  # it has diverged, and its weights will show that
                continue
            change = self._wanted_weights(objective, sums[probe]) - self._block_weights[probe]
            if is_damped and objective.needs_losses and change.any():
                change *= self._damping(probe, change)
            self._block_weights[probe] += change

    def _damping(self, probe: int, change: np.ndarray) -> float:
        """Return the share of that change of the blocks' weights which this step takes.

        A penalty on a gap changes its sign whenever the groups swap places, so steps this large would never settle.
        The weights therefore follow the objective's at a distance, and more slowly each time that they overshoot.
        Where they settle they are the objective's own, so the minimum is the same.
        """
        agreement = (change * self._last_change[probe]) @ self._block_counts
        self._reach[probe] *= REACH_SHRINKS if agreement < 0 else REACH_GROWS
        self._reach[probe] = min(self._reach[probe], MAX_REACH)
        self._last_change[probe] = change
        largest = np.abs(change).max() * self._block_counts.sum()
        return min(FOLLOWING, self._reach[probe] / largest)

    def _wanted_weights(self, objective: Objective, block_sums: np.ndarray) -> np.ndarray:
        training = self._training
        if type(objective).weights is Objective.weights or not objective.has_term:
            return mean_weights(self._block_counts)
        sums = np.zeros(training.counts.shape)
        if objective.needs_losses:
            sums[training.block_language, training.block_label, training.block_group] = block_sums
        if objective.by_class:
            weights = objective.weights(sums, training.counts)
            return weights[training.block_language, training.block_label, training.block_group]
        counts = training.counts.sum(axis=1)
        weights = objective.weights(sums.sum(axis=1), counts)
        if weights.size != counts.size:
            raise UserError(f"The weights of {objective.mode} must be one finite number for each cell.")
        return weights.reshape(counts.shape)[training.block_language, training.block_group]


def _losses_and_slopes_by_autograd(
    objective: Objective, logits: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the losses and slopes of an objective that overrides `losses`. `logits` is [labels, rows]."""
    import torch

    with torch.enable_grad():
        given = torch.tensor(logits.T, requires_grad=True)
        losses = objective.losses(given.log_softmax(dim=-1), torch.from_numpy(targets).long())
        if losses.shape != (len(targets),):
            raise UserError(f"The losses of {objective.mode} must be one number for each utterance.")
        (slopes,) = torch.autograd.grad(losses.sum(), given)
    return losses.detach().numpy(), slopes.numpy().T
