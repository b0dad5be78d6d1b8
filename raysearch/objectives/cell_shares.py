"""Two baselines that add no penalty, and instead set each cell's share of the loss."""

import numpy as np
from pydantic import Field

from raysearch.objectives.base import Objective, mean_weights


def _share_weights(counts: np.ndarray, log_shares: np.ndarray) -> np.ndarray:
    """Return weights by which the batch's cells count in proportion to `exp(log_shares)`.

    The unknown group keeps the weight that it has in the mean loss.
    """
    weights = mean_weights(counts)
    known = counts[:, :-1]  # the counts of the known groups
    if known.any():
        logits = np.where(known > 0, log_shares[:, :-1], -np.inf)
        shares = np.exp(logits - logits.max())
        weights[:, :-1] = shares / shares.sum() / np.where(known > 0, known, 1) * known.sum() / counts.sum()
    return weights


class Balanced(Objective):
    """Every cell in a batch counts the same, whatever its size."""

    mode = "balanced"
    needs_losses = False

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return _share_weights(counts, np.zeros_like(counts))


class GroupDro(Objective):
    """Group DRO: a cell's share grows with its loss."""

    mode = "group_dro"

    class Settings(Objective.Settings):
        dro_step_size: float = Field(0.01, gt=0)  # how fast the shares follow the losses

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Take an exponentiated-gradient step on the shares. An empty cell is given the batch's mean loss."""
        means = np.where(counts > 0, sums / np.where(counts > 0, counts, 1), sums.sum() / counts.sum())
        log_shares = np.array(self.memory or 0.0) + self.settings.dro_step_size * means
        self.memory = log_shares.tolist()
        return _share_weights(counts, log_shares)
