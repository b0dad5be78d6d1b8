"""Which answers each class gets, for all utterances and for each group."""

import numpy as np

from raysearch.fairness.metrics import Outcomes

Confusion = dict[str, list[float | None]]  # by true class: the per cent of its utterances that got each class


def confusion(outcomes: Outcomes, rows: np.ndarray | slice = slice(None)) -> Confusion:
    """Return the confusion matrix of some rows, over all languages. What a row lacks to 100 got no such answer."""
    size = len(outcomes.classes)
    counts = np.zeros((size, size + 1))
    np.add.at(counts, (outcomes.label[rows], outcomes.prediction[rows]), 1)
    return {
        label: [float(100 * count / row.sum()) if row.any() else None for count in row[:size]]
        for label, row in zip(outcomes.classes, counts, strict=True)
    }


def group_confusions(outcomes: Outcomes) -> dict[str, Confusion]:
    cells = outcomes.cells
    return {group: confusion(outcomes, cells.group == index) for index, group in enumerate(cells.groups)}


def recalls(matrix: Confusion) -> dict[str, float | None]:
    return {label: shares[place] for place, (label, shares) in enumerate(matrix.items())}
