"""Each objective as one weight per cell.

With the cells' loss sums and counts known for the whole optimiser batch, the gradient of every objective
here is a weighted sum of per-utterance gradients. So a batch can be cut over ranks and accumulation steps
in any way. All tables are [languages, groups + 1], with the unknown group last.
"""

import numpy as np


def _extremes(sums: np.ndarray, counts: np.ndarray) -> tuple[float, int, int, int] | None:
    """The widest gap, its language, and its worst and best group. None if no language has two groups."""
    present = counts[:, :-1] > 0
    means = sums[:, :-1] / np.maximum(counts[:, :-1], 1)
    comparable = present.sum(axis=1) >= 2
    if not comparable.any():
        return None
    high, low = np.where(present, means, -np.inf), np.where(present, means, np.inf)
    gaps = np.where(comparable, high.max(axis=1) - low.min(axis=1), -np.inf)
    language = int(gaps.argmax())
    return float(gaps[language]), language, int(high[language].argmax()), int(low[language].argmin())


def loss_gap(sums: np.ndarray, counts: np.ndarray) -> float | None:
    """max over languages of (largest - smallest mean loss of a group), in nats."""
    extremes = _extremes(sums, counts)
    return extremes[0] if extremes else None


def mean_weights(counts: np.ndarray) -> np.ndarray:
    return np.full(counts.shape, 1 / counts.sum())


def minmaxgap_weights(sums: np.ndarray, counts: np.ndarray, lambda_: float, power: float) -> np.ndarray:
    """The derivative of `mean loss + lambda * gap ** power` by the loss of one utterance in each cell."""
    weights = mean_weights(counts)
    extremes = _extremes(sums, counts)
    if extremes and extremes[0] > 0:
        gap, language, worst, best = extremes
        slope = lambda_ * power * np.float64(gap) ** (power - 1)
        weights[language, worst] += slope / counts[language, worst]
        weights[language, best] -= slope / counts[language, best]
    return weights


def share_weights(counts: np.ndarray, log_shares: np.ndarray) -> np.ndarray:
    """Weights under which the batch's cells count in proportion to `exp(log_shares)`.

    Equal shares give the balanced objective. Utterances of unknown group keep their weight in the mean.
    """
    weights = mean_weights(counts)
    known = counts[:, :-1]
    if known.any():
        logits = np.where(known > 0, log_shares[:, :-1], -np.inf)
        shares = np.exp(logits - logits.max())
        weights[:, :-1] = shares / shares.sum() / np.maximum(known, 1) * known.sum() / counts.sum()
    return weights


def dro_ascent(log_shares: np.ndarray, sums: np.ndarray, counts: np.ndarray, step_size: float) -> np.ndarray:
    """Group DRO's exponentiated-gradient step. A cell that the batch lacks is given the batch's mean loss."""
    means = np.where(counts > 0, sums / np.maximum(counts, 1), sums.sum() / counts.sum())
    return log_shares + step_size * means


def next_lambda(lambda_: float, dev_gap: float | None, epsilon: float, step_size: float, cap: float) -> float:
    """The adaptive multiplier after one dev evaluation. An undefined gap leaves it alone."""
    if dev_gap is None:
        return lambda_
    return min(max(lambda_ + step_size * (dev_gap - epsilon), 0.0), cap)
