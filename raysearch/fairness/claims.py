"""The two claims that unseen data can confirm, and testing candidates in a fixed order."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from raysearch.fairness.intervals import LEVEL, Estimate
from raysearch.schema import Record

Candidate = TypeVar("Candidate")


class Bound(Record):
    """A figure as measured, its one-sided upper bound, and the limit that the bound must not pass."""

    figure: str
    value: float
    upper: float
    limit: float

    @property
    def holds(self) -> bool:
        # "Smaller than ERM's" has the limit 0, and is not met by a tie.
        return self.upper < self.limit - 1e-9 if self.figure == "gap_minus_erm" else self.upper <= self.limit

    @property
    def margin(self) -> float:
        """The room under the limit, in units of the bound's own width."""
        return (self.limit - self.value) / max(self.upper - self.value, 1e-9)

    @property
    def data_factor(self) -> float | None:
        """How many times the data it would take, if the figure stayed as measured. Widths shrink as its root."""
        return 1 / self.margin**2 if self.margin > 0 else None


def gap_at_most(estimate: Estimate, limit: float, every_language: bool = False) -> list[Bound]:
    """A claim on every language needs no correction for their number, since each one must pass."""
    z = estimate.resampler.quantile(LEVEL)
    gaps = estimate.language_gaps() if every_language else list(filter(None, [estimate.gap()]))
    name = "worst_language_gap" if every_language else "gap"
    return [Bound(figure=name, value=max(g.value for g in gaps), upper=max(g.upper(z) for g in gaps), limit=limit)]


def fairer_than(estimate: Estimate, erm: Estimate, max_drop: float, erm_signs: np.ndarray | None) -> list[Bound]:
    """`erm_signs` say which group ERM favours in each part of its gap, and come from the dev split."""
    z = estimate.resampler.quantile(LEVEL)
    mine, theirs = estimate.gap(), erm.gap()
    assert mine and theirs
    drop = erm.draws("wf1") - estimate.draws("wf1")
    upper = mine.upper_minus(theirs, z, erm_signs)
    return [
        Bound(figure="gap_minus_erm", value=mine.value - theirs.value, upper=upper, limit=0),
        Bound(figure="wf1_drop", value=drop[0], upper=drop[0] + z * drop[1:].std(), limit=max_drop),
    ]


def until_one_fails(
    ordered: Iterable[Candidate], test: Callable[[Candidate], list[Bound]]
) -> list[tuple[Candidate, list[Bound]]]:
    """With the order fixed beforehand, stopping at the first failure keeps the whole sequence's error at 5%."""
    tested = []
    for candidate in ordered:
        tested.append((candidate, test(candidate)))
        if not all(bound.holds for bound in tested[-1][1]):
            break
    return tested
