"""Tests on the same items under two conditions."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def per_cent(flags: Sequence[bool]) -> float | None:
    """Return the share of flags that are true, in per cent, or None if there are no flags."""
    return 100 * float(np.mean(flags)) if len(flags) else None


def share_interval(flags: Sequence[bool]) -> list[float] | None:
    """Return Wilson's 95% interval for the share of flags that are true, in per cent."""
    if not len(flags):
        return None
    return [100 * float(end) for end in stats.binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")]


def sign_test(differences: Sequence[float]) -> float:
    """Return the p-value of the exact two-sided sign test. Ties are left out."""
    moved = [difference for difference in differences if difference]
    if not moved:
        return 1.0
    positive = sum(difference > 0 for difference in moved)
    return float(stats.binomtest(positive, len(moved)).pvalue)


def mean_interval(differences: Sequence[float]) -> list[float] | None:
    """Return Student's 95% interval for the mean, or None for fewer than two values."""
    if len(differences) < 2:
        return None
    width = stats.t.ppf(0.975, len(differences) - 1) * np.std(differences, ddof=1) / np.sqrt(len(differences))
    return [float(np.mean(differences) + side * width) for side in (-1, 1)]


def chi_square(count_a: int, total_a: int, count_b: int, total_b: int) -> tuple[float, float]:
    """Return the statistic and p-value, with Yates' correction, for one label against all other predicted labels."""
    table = np.array([[count_a, total_a - count_a], [count_b, total_b - count_b]])
    if not (table.sum(axis=0).all() and table.sum(axis=1).all()):
        return 0.0, 1.0
    result = stats.chi2_contingency(table, correction=True)
    return float(result.statistic), float(result.pvalue)
