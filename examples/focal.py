"""An objective of your own: the focal loss, with extra weight on the cell that does worst in each batch."""

from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from raysearch.objectives import Objective

if TYPE_CHECKING:  # only the workers need torch
    from torch import Tensor


class Focal(Objective):
    class Settings(Objective.Settings):
        gamma: float = Field(2.0, ge=1)
        worst_share: float = Field(0.3, ge=0, le=1)

    def losses(self, log_probabilities: "Tensor", targets: "Tensor") -> "Tensor":
        """One loss for each utterance, from [utterances, labels] and [utterances]."""
        right = log_probabilities.gather(1, targets[:, None])[:, 0]
        return -((1 - right.exp()) ** self.settings.gamma) * right

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """For (1 - share) x the mean loss + share x the worst cell's. Both tables are [languages, groups + 1]."""
        share = self.settings.worst_share
        means = np.where(counts > 0, sums / np.where(counts > 0, counts, 1), -np.inf)
        worst = np.unravel_index(means.argmax(), means.shape)
        weights = np.full(counts.shape, (1 - share) / counts.sum())
        weights[worst] += share / counts[worst]
        return weights
