"""The parts of a claim that unseen data can confirm, and testing candidates in a fixed order.

A claim holds only if every part does, so their number needs no correction.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from raysearch.fairness.bounds import Gap, Widest
from raysearch.fairness.intervals import LEVEL, Estimate
from raysearch.schema import Record

Candidate = TypeVar("Candidate")
_NO_TIE = ("gap_minus_erm", "behind_drop")  # "smaller" and "gains" have the limit 0, which a tie does not meet


class Bound(Record):
    """A figure as measured, its one-sided upper bound, and the limit that the bound must not pass."""

    figure: str
    value: float
    upper: float
    limit: float
    attribute: str | None = None  # whose groups it is about, in a claim on several
    group: str | None = None  # if it is about one alone

    @property
    def holds(self) -> bool:
        return self.upper < self.limit - 1e-9 if self.figure in _NO_TIE else self.upper <= self.limit

    @property
    def margin(self) -> float:
        """How far the measured figure is below the limit, in units of the bound's width."""
        return (self.limit - self.value) / max(self.upper - self.value, 1e-9)

    @property
    def data_factor(self) -> float | None:
        """How many times the data the bound would need to hold, if the figure stayed as measured.

        A bound's width shrinks with the square root of the data. The factor is None if the figure misses the limit.
        """
        return 1 / self.margin**2 if self.margin > 0 else None


def gap_at_most(estimate: Estimate, limit: float, every_language: bool = False) -> Bound:
    """Bound the gap, or with `every_language` the largest gap of any language."""
    z = estimate.resampler.quantile(LEVEL)
    gaps = estimate.language_gaps() if every_language else list(filter(None, [estimate.gap()]))
    name = "worst_language_gap" if every_language else "gap"
    value = max(gap.value for gap in gaps)
    upper = max(gap.upper(z) for gap in gaps)
    return Bound(figure=name, value=value, upper=upper, limit=limit)


def recall_gaps_at_most(estimate: Estimate, limit: float) -> Bound:
    """Bound the largest recall gap of any class in any language."""
    z = estimate.resampler.quantile(LEVEL)
    gaps = estimate.recall_gaps().values()
    value = max(gap.value for gap in gaps)
    upper = max(gap.upper(z) for gap in gaps)
    return Bound(figure="recall_gap", value=value, upper=upper, limit=limit)


def smaller_than(estimate: Estimate, gaps: list[Gap | Widest], erm: Gap | Widest, erm_signs: object) -> Bound:
    """Bound the largest of the estimate's `gaps` minus ERM's gap.

    `erm_signs` say which group ERM favours in each part, and come from dev.
    """
    upper = max(gap.upper_minus(erm, estimate.resampler.quantile(LEVEL), erm_signs) for gap in gaps)
    return Bound(figure="gap_minus_erm", value=max(gap.value for gap in gaps) - erm.value, upper=upper, limit=0)


def _drops_at_most(figure: str, drops: np.ndarray, z: float, limit: float) -> Bound:
    """Bound the largest of several drops, from their draws [1 + resamples, figures]."""
    drops = drops[:, ~np.isnan(drops[0])]
    return Bound(
        figure=figure, value=drops[0].max(), upper=(drops[0] + z * np.nanstd(drops[1:], axis=0)).max(), limit=limit
    )


def wf1_drop_at_most(estimate: Estimate, erm: Estimate, limit: float) -> Bound:
    """Bound the drop in the search's score from ERM."""
    drops = erm.draws("score") - estimate.draws("score")
    return _drops_at_most("wf1_drop", drops[:, None], estimate.resampler.quantile(LEVEL), limit)


def group_drops_at_most(estimate: Estimate, erm: Estimate, limit: float, every_language: bool = False) -> Bound:
    """Bound the largest drop in any group's W-F1 from ERM, or with `every_language` in any cell's."""
    drops = erm.group_wf1s(every_language) - estimate.group_wf1s(every_language)
    return _drops_at_most("group_drop", drops, estimate.resampler.group_quantile(LEVEL), limit)


def group_gains(estimate: Estimate, erm: Estimate, group: str) -> Bound:
    """Bound one group's drop in W-F1 from ERM, which must be below 0. The group is chosen on dev."""
    drops = (erm.group_wf1s() - estimate.group_wf1s())[:, [estimate.outcomes.cells.groups.index(group)]]
    bound = _drops_at_most("behind_drop", drops, estimate.resampler.group_quantile(LEVEL), 0)
    return bound.model_copy(update={"group": group})


def until_one_fails(
    ordered: Iterable[Candidate], test: Callable[[Candidate], list[Bound]]
) -> list[tuple[Candidate, list[Bound]]]:
    """Test candidates in order, and return each with its bounds, up to and including the first failure.

    With the order fixed beforehand, stopping at the first failure keeps the whole sequence's error at 5%.
    """
    tested = []
    for candidate in ordered:
        bounds = test(candidate)
        tested.append((candidate, bounds))
        if not all(bound.holds for bound in bounds):
            break
    return tested
