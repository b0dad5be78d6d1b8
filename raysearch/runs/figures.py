"""The figures that a checkpoint's record holds, from its answers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raysearch.config.sections import Search
from raysearch.fairness.cells import Cells
from raysearch.fairness.loss_gap import loss_gap
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import Metrics, Outcomes, summarise

_GAPS = ("avg_gap", "gap", "worst_language_gap", "worst_recall_gap")
_RECORDED = (*SCORES, *_GAPS, "scored_by", "measure", "class_mix", "observed")


def figures_to_record(metrics: Metrics) -> dict[str, Any]:
    return {key: getattr(metrics, key) for key in _RECORDED}


def recorded_figures(
    cells: Cells, labels: Sequence[str], predictions: Sequence[str], losses: np.ndarray, search: Search
) -> dict[str, Any]:
    figures = summarise(Outcomes.of(cells, labels, predictions, search.class_mix), search.gap, search.score)
    heard = np.flatnonzero(~np.isnan(losses))  # a clip without speech has no loss
    gap = loss_gap(cells.take(heard).sums(losses[heard]), cells.take(heard).sums())
    return figures_to_record(figures) | {"loss_gap": gap, "dev_loss": float(losses[heard].mean())}
