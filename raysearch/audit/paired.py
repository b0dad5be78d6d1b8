"""Tests on the same items under two conditions."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def per_cent(flags: Sequence[bool]) -> float | None:
    return 100 * float(np.mean(flags)) if len(flags) else None


def share_interval(flags: Sequence[bool]) -> list[float] | None:
    """Wilson's 95% interval, in per cent."""
    if not len(flags):
        return None
    return [100 * float(end) for end in stats.binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")]


def sign_test(differences: Sequence[float]) -> float:
    """Exact, and two-sided. Ties say nothing."""
    moved = [difference for difference in differences if difference]
    return float(stats.binomtest(sum(d > 0 for d in moved), len(moved)).pvalue) if moved else 1.0


def mean_interval(differences: Sequence[float]) -> list[float] | None:
    if len(differences) < 2:
        return None
    width = stats.t.ppf(0.975, len(differences) - 1) * np.std(differences, ddof=1) / np.sqrt(len(differences))
    return [float(np.mean(differences) + side * width) for side in (-1, 1)]


def chi_square(count_a: int, total_a: int, count_b: int, total_b: int) -> tuple[float, float]:
    """With Yates' correction, on one label against all other predicted labels. The statistic and its p-value."""
    table = np.array([[count_a, total_a - count_a], [count_b, total_b - count_b]])
    if not (table.sum(axis=0).all() and table.sum(axis=1).all()):
        return 0.0, 1.0
    result = stats.chi2_contingency(table, correction=True)
    return float(result.statistic), float(result.pvalue)
