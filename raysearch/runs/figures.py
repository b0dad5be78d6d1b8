"""The figures that a checkpoint's record holds, from its answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raysearch.fairness.cells import Cells
from raysearch.fairness.loss_gap import loss_gap
from raysearch.fairness.metrics import Outcomes, summarise

_RECORDED = {"wf1", "acc", "avg_gap", "gap", "worst_language_gap", "worst_recall_gap"}


def recorded_figures(
    cells: Cells, labels: Sequence[str], predictions: Sequence[str], losses: np.ndarray, measure: str
) -> dict[str, Any]:
    figures = summarise(Outcomes.of(cells, labels, predictions), measure).model_dump(include=_RECORDED)
    gap = loss_gap(cells.sums(losses), cells.sums())
    return figures | {"measure": measure, "loss_gap": gap, "dev_loss": float(losses.mean())}
