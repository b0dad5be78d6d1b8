"""The gap between groups' mean losses. Tables are [languages, groups + 1], with the unknown group last."""

import numpy as np


def widest_gap(sums: np.ndarray, counts: np.ndarray) -> tuple[float, int, int, int] | None:
    """The widest gap, its language, and its worst and best group. None if no language has two groups."""
    present = counts[:, :-1] > 0
    means = sums[:, :-1] / np.where(present, counts[:, :-1], 1)
    comparable = present.sum(axis=1) >= 2
    if not comparable.any():
        return None
    high, low = np.where(present, means, -np.inf), np.where(present, means, np.inf)
    gaps = np.where(comparable, high.max(axis=1) - low.min(axis=1), -np.inf)
    language = int(gaps.argmax())
    return float(gaps[language]), language, int(high[language].argmax()), int(low[language].argmin())


def loss_gap(sums: np.ndarray, counts: np.ndarray) -> float | None:
    """max over languages of (largest - smallest mean loss of a group), in nats."""
    extremes = widest_gap(sums, counts)
    return extremes[0] if extremes else None


def penalised_weights(sums: np.ndarray, counts: np.ndarray, lambda_: float, power: float) -> np.ndarray:
    """Each cell's weight of one utterance in the gradient of: mean loss + lambda * gap ** power."""
    weights, widest = np.full(counts.shape, 1 / counts.sum()), widest_gap(sums, counts)
    if widest and widest[0] > 0:
        gap, language, worst, best = widest
        slope = lambda_ * power * np.float64(gap) ** (power - 1)
        weights[language, worst] += slope / counts[language, worst]
        weights[language, best] -= slope / counts[language, best]
    return weights
