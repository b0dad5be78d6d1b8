"""Confidence bounds on a gap, which is a mean of absolute differences.

A percentile bootstrap of such a mean never reaches 0, so it fails just where the winners are. These bounds
work on the signed differences. With more than two groups, a sign becomes a choice of top and bottom group.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raysearch.fairness.metrics import mean_difference, spread

_STARTS = 48
_ASCENTS = 8


@dataclass(frozen=True)
class Gap:
    """The mean, over parts, of the highest group's rate minus the lowest's."""

    rates: np.ndarray  # [parts, groups]; NaN for a group that a part lacks
    noise: np.ndarray  # [resamples, parts, groups]: each resample's rates minus the observed ones
    unseen: float = 0.0  # what could hide in so few utterances even if no resample differs
    of_all_pairs: bool = False  # a part's width is then the mean difference of two groups, and its signs follow ranks
    ceiling: float = 100.0  # of the measure's range

    def _width(self, rates: np.ndarray) -> np.ndarray:
        return mean_difference(rates) if self.of_all_pairs else spread(rates, axis=-1)

    def _signs(self, rates: np.ndarray) -> np.ndarray:
        return _rank_weights(rates) if self.of_all_pairs else _extremes(rates)

    @property
    def value(self) -> float:
        return float(self._width(self.rates).mean())

    @property
    def signs(self) -> np.ndarray:
        """[parts, groups]: +1 for the highest group and -1 for the lowest."""
        return self._signs(self.rates)

    def _noise_widths(self) -> np.ndarray:
        """Return the gap that each resample's noise alone would make: [resamples, parts]."""
        return self._width(np.where(np.isnan(self.rates), np.nan, self.noise))

    def upper(self, z: float) -> float:
        """Return the upper bound at `z` standard errors."""
        return max(min(max(self._climb(z, 0.0), self.value + self.unseen), self.ceiling), self.value)

    def _climb(self, z: float, shared_noise: np.ndarray | float) -> float:
        """Return the maximum, over all signs, of the signed mean plus `z` standard errors.

        The true signs are among them. It is a convex function of the signs, so it is climbed from many starts and not
        enumerated: the choices double with every part. `shared_noise` [resamples] is added to the mean's noise.
        """
        parts = len(self.rates)
        resamples = len(self.noise)
        noise = (self.noise - self.noise.mean(axis=0)).reshape(resamples, -1) / parts
        rates = np.nan_to_num(self.rates).ravel() / parts
        offset = shared_noise - np.mean(shared_noise)
        scales = np.linspace(0, 8, _STARTS)[:, None, None]
        signs = self._signs(self.rates + scales * self.noise[np.arange(_STARTS) % resamples])
        best = -np.inf
        for _ in range(_ASCENTS):
            flat = signs.reshape(_STARTS, -1)
            errors = flat @ noise.T + offset
            deviation = np.sqrt(np.square(errors).mean(axis=1))
            best = max(best, float((flat @ rates + z * deviation).max()))
            slope = errors @ noise / resamples / np.maximum(deviation, 1e-12)[:, None]
            signs = self._signs(self.rates + z * parts * slope.reshape(signs.shape))
        return best

    def lower(self, level: float, widening: float) -> float:
        """Return the lower bound at `level`. Noise adds at most its own mean width to a gap."""
        return max(self.value - widening * float(np.quantile(self._noise_widths().mean(axis=1), level)), 0.0)

    def upper_minus(self, other: Any, z: float, other_signs: Any = None) -> float:
        """An upper bound on this gap minus another's, on the same resamples.

        Any signs give a lower bound on the other gap, provided that they come from other data. Its own signs
        overstate it, so then each of its parts within two standard errors of 0 is taken to be noise.
        """
        selection_bias = 0.0
        if other_signs is None:
            other_signs = other.signs
            widths = other._noise_widths()
            unsure = other._width(other.rates) < 2 * np.sqrt(np.square(widths).mean(axis=0))
            selection_bias = float((widths.mean(axis=0) * unsure).mean())
        parts = len(other.rates)
        signed = float((other_signs * np.nan_to_num(other.rates)).sum() / parts)
        bound = self._climb(z, -(other_signs * other.noise).sum(axis=(1, 2)) / parts) - signed + selection_bias
        return min(max(bound, self.value - other.value + self.unseen), max(self.ceiling, self.value))


@dataclass(frozen=True)
class Widest:
    """The largest of several gaps. It has the bounds that a `Gap` has, and is compared with one of its own kind."""

    gaps: Sequence["Gap | Widest"]

    @property
    def value(self) -> float:
        return max(gap.value for gap in self.gaps)

    @property
    def rates(self) -> np.ndarray:
        return np.concatenate([gap.rates for gap in self.gaps])

    @property
    def signs(self) -> tuple[int, Any]:
        """Which gap is the largest, and its signs."""
        widest = int(np.argmax([gap.value for gap in self.gaps]))
        return widest, self.gaps[widest].signs

    def upper(self, z: float) -> float:
        return max(gap.upper(z) for gap in self.gaps)

    def lower(self, level: float, widening: float) -> float:
        """Return the lower bound. Any gap's bound could be the one that errs, so they share the error level."""
        return max(gap.lower(1 - (1 - level) / len(self.gaps), widening) for gap in self.gaps)

    def upper_minus(self, other: Any, z: float, other_signs: Any = None) -> float:
        """Return an upper bound on this largest gap minus another's.

        Each of the other's gaps is at most its largest, so any pairing that these data did not choose will do.
        """
        rivals = other.gaps
        signs = None
        if other_signs is not None:
            widest, signs = other_signs
            rivals = [other.gaps[widest]]
        return max(gap.upper_minus(rival, z, signs) for gap, rival in zip(self.gaps, itertools.cycle(rivals)))


def _rank_weights(rates: np.ndarray) -> np.ndarray:
    """Return the weights with which a sum of the rates is the mean difference over all pairs of groups."""
    count = (~np.isnan(rates)).sum(axis=-1, keepdims=True)
    rank = (-rates).argsort(kind="stable").argsort()
    return np.where(np.isnan(rates), 0, (count - 1 - 2 * rank) / (count * (count - 1) / 2))


def _extremes(rates: np.ndarray) -> np.ndarray:
    """Return +1 for the highest group, -1 for the lowest, and 0 for the others."""
    groups = np.arange(rates.shape[-1])
    high = np.nanargmax(rates, axis=-1)[..., None] == groups
    low = np.nanargmin(np.where(high, np.nan, rates), axis=-1)[..., None] == groups
    return high.astype(float) - low
