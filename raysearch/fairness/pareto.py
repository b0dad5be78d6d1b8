"""Pareto fronts over points (score, gap), where a higher score and a smaller gap are better."""

import moocore
import numpy as np

_MAXIMISE = [True, False]


def on_front(points: np.ndarray) -> np.ndarray:
    """Return which of [n, 2] points no other dominates. Ties all stay, and a point with a NaN never does."""
    finite = np.isfinite(points).all(axis=1)  # one NaN would empty moocore's whole front
    result = np.zeros(len(points), dtype=bool)
    if finite.any():
        result[finite] = moocore.is_nondominated(points[finite], maximise=_MAXIMISE, keep_weakly=True)
    return result


def ranks(points: np.ndarray) -> np.ndarray:
    """Return each point's rank: 0 on the front, 1 on the front of the rest, and so on."""
    return moocore.pareto_rank(points, maximise=_MAXIMISE) if len(points) else np.zeros(0, dtype=int)


def cheapest(costs: np.ndarray) -> np.ndarray:
    """Return which rows of [n, any number of costs] no other dominates. Ties all stay."""
    return moocore.is_nondominated(costs, keep_weakly=True) if len(costs) else np.zeros(0, dtype=bool)


def hypervolume(points: np.ndarray, guessing: float, reference_gap: float) -> float:
    """The area that the points dominate, measured from (guessing, reference gap)."""
    inside = points[(points[:, 0] > guessing) & (points[:, 1] < reference_gap)]
    if not len(inside):
        return 0.0
    return float(moocore.hypervolume(inside, ref=[guessing, reference_gap], maximise=_MAXIMISE))


def reference_gap(usual: float, plain_gap: float | None) -> float:
    """Return the gap from which a hypervolume is measured.

    It must lie beyond ERM's gap, `plain_gap`, or no checkpoint near ERM would count.
    """
    return usual if plain_gap is None or plain_gap < usual else 1.25 * plain_gap


def collapse_threshold(guessing: float, erm_wf1: float | None) -> float:
    """Return the lowest score that is no collapse: halfway from guessing to ERM, and at least guessing + 5."""
    return max(guessing + 5, (guessing + (erm_wf1 or 0)) / 2)
