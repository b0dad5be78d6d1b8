"""The figures that a checkpoint's record holds, from its answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance, cells_of
from raysearch.fairness.cells import code
from raysearch.fairness.loss_gap import loss_gap
from raysearch.fairness.measures import SCORES
from raysearch.fairness.metrics import Metrics, Outcomes, summarise

_GAPS = ("avg_gap", "gap", "worst_language_gap", "worst_recall_gap")
_RECORDED = (*SCORES, *_GAPS, "scored_by", "measure", "class_mix", "observed")


def figures_to_record(metrics: Metrics) -> dict[str, Any]:
    return {key: getattr(metrics, key) for key in _RECORDED}


class DevScorer:
    """Works out the recorded figures of any model's answers to the same utterances."""

    def __init__(self, utterances: Sequence[Utterance], labels: Sequence[str], spec: Spec) -> None:
        self._search = spec.search
        self._cells = cells_of(utterances, spec.data)
        true_labels = [utterance.label for utterance in utterances]
        self._truth = Outcomes.of(self._cells, true_labels, true_labels, spec.search.class_mix)
        self._targets = code(true_labels, labels)
        self._class_of_label = code(labels, self._truth.classes)

    def figures(self, scores: np.ndarray) -> dict[str, Any]:
        """Return the figures of log-probabilities [utterances, labels], which are NaN where there is no speech."""
        losses = -scores[np.arange(len(scores)), self._targets].astype(np.float64)
        predictions = np.where(np.isnan(losses), len(self._truth.classes), self._class_of_label[scores.argmax(axis=1)])
        return self._figures(predictions, losses)

    def figures_of_answers(self, answers: Sequence[str], losses: np.ndarray) -> dict[str, Any]:
        return self._figures(code(answers, self._truth.classes), losses)

    def _figures(self, predictions: np.ndarray, losses: np.ndarray) -> dict[str, Any]:
        metrics = summarise(replace(self._truth, prediction=predictions), self._search.gap, self._search.score)
        with_speech = np.flatnonzero(~np.isnan(losses))  # a clip without speech has no loss
        cells = self._cells.take(with_speech)
        by_class = cells.within_classes(self._truth.label[with_speech], len(self._truth.classes))
        shape = (cells.shape[0], -1, cells.shape[1])
        return figures_to_record(metrics) | {
            "loss_gap": loss_gap(cells.sums(losses[with_speech]), cells.sums()),
            "class_loss_gap": loss_gap(
                by_class.sums(losses[with_speech]).reshape(shape), by_class.sums().reshape(shape)
            ),
            "dev_loss": float(losses[with_speech].mean()),
        }
