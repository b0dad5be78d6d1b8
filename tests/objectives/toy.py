"""An objective that the package does not have. A test drops this file, alone, into a copy of it."""

import numpy as np
from pydantic import Field

from raysearch.objectives.base import Objective, mean_weights


class Toy(Objective):
    """From the second stretch on, the cell with the largest running loss weighs more."""

    mode = "toy"

    class Settings(Objective.Settings):
        boost: float = Field(1.0, gt=0)

    def weights(self, sums, counts):
        running = 0.5 * np.array(self.memory or 0.0) + sums / np.maximum(counts, 1)
        self.memory = running.tolist()
        return mean_weights(counts) * (1 + self.lambda_ * (running == running.max()))

    def update(self, evaluation):
        self.lambda_ = self.settings.boost

    def sharing_key(self):
        return [self.mode, self.lambda_]

    @classmethod
    def notes(cls, trials):
        return [f"The toy ran {len(trials)} times."]
