"""The figures that a checkpoint's record holds, from its answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raysearch.config.sections import Search
from raysearch.fairness.cells import Cells
from raysearch.fairness.loss_gap import loss_gap
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import Outcomes, summarise

_RECORDED = {*SCORES, "scored_by", "avg_gap", "gap", "worst_language_gap", "worst_recall_gap"}


def recorded_figures(
    cells: Cells, labels: Sequence[str], predictions: Sequence[str], losses: np.ndarray, search: Search
) -> dict[str, Any]:
    figures = summarise(Outcomes.of(cells, labels, predictions), search.gap, search.score).model_dump(include=_RECORDED)
    gap = loss_gap(cells.sums(losses), cells.sums())
    return figures | {"measure": search.gap, "loss_gap": gap, "dev_loss": float(losses.mean())}
