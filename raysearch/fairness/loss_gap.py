"""The gap between groups' mean losses.

Tables are [languages, groups + 1], with the unknown group last. For the gap within classes they are [languages,
classes, groups + 1], and a language's gap is the mean over the classes that two of its groups have.
"""

from typing import NamedTuple

import numpy as np


class WidestGap(NamedTuple):
    gap: float
    language: int
    classes: np.ndarray  # that count in that language. A table without classes has the one class 0
    worst: np.ndarray  # the group with the largest mean loss, in each of those classes
    best: np.ndarray


def _with_classes(table: np.ndarray) -> np.ndarray:
    return table.reshape(len(table), -1, table.shape[-1])


def widest_gap(sums: np.ndarray, counts: np.ndarray) -> WidestGap | None:
    """Return the gap of the language in which it is widest, or None if no language has two groups."""
    known_counts = _with_classes(counts)[..., :-1]
    present = known_counts > 0
    comparable = present.sum(axis=-1) >= 2  # [languages, classes]
    if not comparable.any():
        return None
    means = _with_classes(sums)[..., :-1] / np.where(present, known_counts, 1)
    high = np.where(present, means, -np.inf)
    low = np.where(present, means, np.inf)
    spreads = np.where(comparable, high.max(axis=-1) - low.min(axis=-1), 0)
    classes = comparable.sum(axis=1)
    gaps = np.where(classes > 0, spreads.sum(axis=1) / np.maximum(classes, 1), -np.inf)
    language = int(gaps.argmax())
    counted = np.flatnonzero(comparable[language])
    worst = high[language, counted].argmax(axis=-1)
    best = low[language, counted].argmin(axis=-1)
    return WidestGap(float(gaps[language]), language, counted, worst, best)


def loss_gap(sums: np.ndarray, counts: np.ndarray) -> float | None:
    """Return the maximum over languages of (largest - smallest mean loss of a group), in nats."""
    widest = widest_gap(sums, counts)
    return widest.gap if widest else None


def penalised_weights(sums: np.ndarray, counts: np.ndarray, lambda_: float, power: float) -> np.ndarray:
    """Return, for each cell, one utterance's weight in the gradient of mean loss + lambda * gap ** power."""
    weights = np.full(counts.shape, 1 / counts.sum())
    widest = widest_gap(sums, counts) if lambda_ else None
    if widest and widest.gap > 0:
        slope = lambda_ * power * np.float64(widest.gap) ** (power - 1) / len(widest.classes)
        language_weights = _with_classes(weights)[widest.language]
        language_counts = _with_classes(counts)[widest.language]
        language_weights[widest.classes, widest.worst] += slope / language_counts[widest.classes, widest.worst]
        language_weights[widest.classes, widest.best] -= slope / language_counts[widest.classes, widest.best]
    return weights
