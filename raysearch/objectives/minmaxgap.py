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
    @property
    def needs_losses(self) -> bool:  # type: ignore[override]
        return self.lambda_ > 0

    @property
    def by_class(self) -> bool:  # type: ignore[override]
        return bool(self.settings.gap_within == "class")

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return penalised_weights(sums, counts, self.lambda_, self.settings.power)

    def sharing_key(self) -> list[Any]:
        """The settings of the multiplier act through lambda alone."""
        if self.lambda_ == 0:
            return []
        return [self.lambda_, self.settings.power, "class"] if self.by_class else [self.lambda_, self.settings.power]


class Fixed(MinMaxGap):
    mode = "fixed"

    class Settings(Objective.Settings):
        lambda_: float = Field(1.0, ge=0, alias="lambda")
        power: float = Field(2.0, ge=1)
        gap_within: GapWithin = "language"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.lambda_, self.has_term = settings.lambda_, settings.lambda_ > 0

    def uses(self, name: str) -> bool:
        return super().uses(name) and (name not in ("power", "gap_within") or self.lambda_ > 0)


class Adaptive(MinMaxGap):
    mode = "adaptive"

    class Settings(Objective.Settings):
        dev_gap: Annotated[Literal["loss", "avg"], Lower] = "loss"
        epsilon: float = Field(0.02, ge=0)
        lambda_max: float = Field(10.0, ge=0)
        power: float = Field(2.0, ge=1)
        gap_within: GapWithin = "language"
        step_size: float = Field(1.0, gt=0)

    def _excess(self, evaluation: Evaluation) -> float | None:
        """How far the dev gap is above epsilon."""
        avg_gap = None if evaluation.avg_gap is None else evaluation.avg_gap / 100
        loss_gap = evaluation.class_loss_gap if self.by_class else evaluation.loss_gap
        gap = loss_gap if self.settings.dev_gap == "loss" else avg_gap
        return None if gap is None else gap - self.settings.epsilon

    def update(self, evaluation: Evaluation) -> None:
        step = self.settings.step_size * (self._excess(evaluation) or 0)
        self.lambda_ = min(max(self.lambda_ + step, 0.0), self.settings.lambda_max)

    @classmethod
    def notes(cls, trials: Sequence[tuple[Self, Sequence[Evaluation]]]) -> list[str]:
        """Epsilon and lambda_max act only when the run reaches them."""
        excesses = [[excess for excess in map(own._excess, found) if excess is not None] for own, found in trials]
        met = sum(min(trial, default=1) <= 0 for trial in excesses)
        capped = sum(any(e.lambda_ >= own.settings.lambda_max for e in found) for own, found in trials)
        never = sum(all(e.lambda_ == 0 for e in found) for _, found in trials)
        of = f"of the {len(trials)} adaptive trials"
        notes = [
            f"The dev gap came down to epsilon in {met} {of}."
            if met
            else f"Epsilon was never met in any {of}, so it only slowed lambda's rise.",
            f"Lambda reached lambda_max in {capped} {of}."
            if capped
            else f"lambda_max never acted: none {of} reached it.",
        ]
        return notes + ([f"In {never} {of} lambda stayed at 0, so the penalty never acted."] if never else [])
