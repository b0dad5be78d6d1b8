"""ERM-MinMaxGAP: mean loss + lambda * gap ** power, with a fixed or an adaptive lambda."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from raysearch.fairness.loss_gap import penalised_weights
from raysearch.objectives.base import Evaluation, Objective
from raysearch.schema import Lower

# Within a language, a group's mean loss hardly shows that one emotion is missed for it. Within each class, it does.
GapWithin = Annotated[Literal["language", "class"], Lower]


class MinMaxGap(Objective):
    """The penalty that `Fixed` and `Adaptive` share. They differ in how lambda is set."""

    @property
    def needs_losses(self) -> bool:  # type: ignore[override]
        return self.lambda_ > 0

    @property
    def by_class(self) -> bool:  # type: ignore[override]
        return bool(self.settings.gap_within == "class")

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return penalised_weights(sums, counts, self.lambda_, self.settings.power)

    def sharing_key(self) -> list[Any]:
        """The settings that steer lambda are left out, since they act through lambda alone."""
        if self.lambda_ == 0:
            return []
        key = [self.lambda_, self.settings.power]
        if self.by_class:
            key.append("class")
        return key


class Fixed(MinMaxGap):
    """Lambda stays as the spec sets it. With a lambda of 0, this is ERM."""

    mode = "fixed"

    class Settings(Objective.Settings):
        lambda_: float = Field(1.0, ge=0, alias="lambda")  # the multiplier of the penalty
        power: float = Field(2.0, ge=1)  # the exponent of the gap
        gap_within: GapWithin = "language"  # whether groups are compared within a language, or within each class too

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.lambda_ = settings.lambda_
        self.has_term = settings.lambda_ > 0

    def uses(self, name: str) -> bool:
        if name in ("power", "gap_within") and self.lambda_ == 0:
            return False
        return super().uses(name)


class Adaptive(MinMaxGap):
    """Lambda starts at 0. It rises while the gap on dev is above epsilon, and falls while the gap is below it."""

    mode = "adaptive"

    class Settings(Objective.Settings):
        dev_gap: Annotated[Literal["loss", "avg"], Lower] = "loss"  # what steers lambda: `loss_gap` or `avg_gap`
        epsilon: float = Field(0.02, ge=0)  # the dev gap that is tolerated
        lambda_max: float = Field(10.0, ge=0)  # the most that lambda may become
        power: float = Field(2.0, ge=1)  # the exponent of the gap
        gap_within: GapWithin = "language"  # whether groups are compared within a language, or within each class too
        step_size: float = Field(1.0, gt=0)  # the change in lambda for each unit by which the dev gap exceeds epsilon

    def _excess(self, evaluation: Evaluation) -> float | None:
        """Return how far the dev gap is above epsilon, or None if the gap could not be measured."""
        if self.settings.dev_gap == "loss":
            gap = evaluation.class_loss_gap if self.by_class else evaluation.loss_gap
        else:
            gap = None if evaluation.avg_gap is None else evaluation.avg_gap / 100  # from percentage points
        if gap is None:
            return None
        return gap - self.settings.epsilon

    def update(self, evaluation: Evaluation) -> None:
        """Update lambda: lambda <- clip(lambda + step_size * (dev gap - epsilon), 0, lambda_max)."""
        step = self.settings.step_size * (self._excess(evaluation) or 0)
        self.lambda_ = min(max(self.lambda_ + step, 0.0), self.settings.lambda_max)

    @classmethod
    def notes(cls, trials: Sequence[tuple[Self, Sequence[Evaluation]]]) -> list[str]:
        """Say how many trials reached epsilon and lambda_max, since neither has its effect until it is reached."""
        met_epsilon = 0
        reached_max = 0
        stayed_at_zero = 0
        for objective, evaluations in trials:
            excesses = [excess for excess in map(objective._excess, evaluations) if excess is not None]
            if excesses and min(excesses) <= 0:
                met_epsilon += 1
            if any(evaluation.lambda_ >= objective.settings.lambda_max for evaluation in evaluations):
                reached_max += 1
            if all(evaluation.lambda_ == 0 for evaluation in evaluations):
                stayed_at_zero += 1

        of_the_trials = f"of the {len(trials)} adaptive trials"
        notes = []
        if met_epsilon:
            notes.append(f"The dev gap came down to epsilon in {met_epsilon} {of_the_trials}.")
        else:
            notes.append(f"Epsilon was never met in any {of_the_trials}, so it only slowed lambda's rise.")
        if reached_max:
            notes.append(f"Lambda reached lambda_max in {reached_max} {of_the_trials}.")
        else:
            notes.append(f"lambda_max never acted: none {of_the_trials} reached it.")
        if stayed_at_zero:
            notes.append(f"In {stayed_at_zero} {of_the_trials} lambda stayed at 0, so the penalty never acted.")
        return notes
