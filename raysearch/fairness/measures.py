"""The gaps that a search can minimise.

But for AVG gap, each is a function from the groups' counts to the rates that it compares. The gap is the mean
difference between two groups, and intervals, the noise floor and claims follow from that form.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from raysearch.errors import UserError, suggest
from raysearch.text import as_key


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


# Each takes the true, predicted and correct counts [..., groups, classes + 1], and gives [..., groups, terms].


def _answer_shares(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """Of the classes that the language has, as a label or as an answer."""
    shares = ratio(predicted, true.sum(axis=-1, keepdims=True))
    return np.where((true + predicted).any(axis=-2, keepdims=True), shares, np.nan)[..., :-1]


def _recalls(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> np.ndarray:
    return ratio(correct, true)


def _summed_recalls(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> np.ndarray:
    """A class that a group lacks adds 0."""
    return np.where(true.any(axis=-1, keepdims=True), np.nansum(ratio(correct, true), axis=-1, keepdims=True), np.nan)


@dataclass(frozen=True)
class Measure:
    title: str
    rates: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None
    sums_classes: bool = False  # so it runs to 100 times their number


MEASURES = {
    "avg_gap": Measure("AVG gap"),
    "statistical_parity": Measure("statistical-parity gap", _answer_shares),
    "equal_opportunity": Measure("equal-opportunity gap", _recalls),
    "overall_accuracy_equality": Measure("accuracy-equality gap", _summed_recalls, sums_classes=True),
}
PARITIES = {name: measure.rates for name, measure in MEASURES.items() if measure.rates}


def measure_named(text: str) -> str:
    if (name := as_key(text)) not in MEASURES:
        raise UserError(f"--gap is {text!r}. {suggest(name, MEASURES)}")
    return name
