"""The two axes of a search: the scores that it can maximise, and the gaps that it can minimise.

A gap that the paper does not have is a function from the groups' counts to the rates that it compares. It is the mean
difference between two groups, or between the top and the bottom one. Intervals, the noise floor and claims follow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from raysearch import user_code
from raysearch.errors import UserError, suggest
from raysearch.text import as_key

SCORES = {"wf1": "W-F1", "uar": "UAR", "macro_f1": "macro F1", "acc": "accuracy"}
SCORE_ALIASES = {"w_f1": "wf1", "weighted_f1": "wf1", "accuracy": "acc"}
REFERENCE_GAP = 25.0  # the gap from which a hypervolume is measured


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Return `top / bottom`, with NaN where `bottom` is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


@dataclass(frozen=True)
class Confusion:
    """Counts of utterances, each [..., groups, classes]. The leading axes are languages and resamples."""

    true: np.ndarray  # that have the class
    predicted: np.ndarray  # that were given it
    correct: np.ndarray  # that have it and were given it
    labels: Sequence[str]

    @property
    def total(self) -> np.ndarray:
        """The number of utterances in each group: [..., groups, 1]."""
        return self.true.sum(axis=-1, keepdims=True)


def _answer_shares(counts: Confusion) -> np.ndarray:
    """Return the share of each group's answers that go to each class that the language has or was given."""
    is_there = (counts.true + counts.predicted).any(axis=-2, keepdims=True)
    return np.where(is_there, ratio(counts.predicted, counts.total), np.nan)


def _recalls(counts: Confusion) -> np.ndarray:
    return ratio(counts.correct, counts.true)


def _summed_recalls(counts: Confusion) -> np.ndarray:
    """Return the sum of each group's recalls. A class that a group lacks adds 0."""
    return np.where(counts.total > 0, np.nansum(_recalls(counts), axis=-1, keepdims=True), np.nan)


@dataclass(frozen=True)
class Measure:
    """A kind of gap. The paper's gaps have no `rates`, and `metrics.py` computes them by name."""

    title: str
    rates: Callable[[Confusion], np.ndarray] | None = None  # [..., groups, terms], as fractions
    is_of_the_worst_language: bool = False  # and not the mean over languages
    reference_gap: float = REFERENCE_GAP
    sums_classes: bool = False  # so it runs to 100 times their number
    of_all_pairs: bool = True  # such a mean shrinks as groups that are alike are added


MEASURES = {
    "avg_gap": Measure("AVG gap"),
    "tpr_gap": Measure("TPR gap"),
    "fpr_gap": Measure("FPR gap"),
    "wf1_gap": Measure("W-F1 gap"),
    "acc_gap": Measure("accuracy gap"),
    "worst_language_gap": Measure("largest AVG gap", is_of_the_worst_language=True),
    "worst_recall_gap": Measure("largest recall gap", is_of_the_worst_language=True, reference_gap=100),
    "mean_recall_gap": Measure("mean recall gap", _recalls, of_all_pairs=False),
    "statistical_parity": Measure("statistical-parity gap", _answer_shares),
    "equal_opportunity": Measure("equal-opportunity gap", _recalls),
    "overall_accuracy_equality": Measure("accuracy-equality gap", _summed_recalls, sums_classes=True),
}
MEASURE_ALIASES = {"worst_language": "worst_language_gap", "largest_recall_gap": "worst_recall_gap"}
PARITIES = [name for name, measure in MEASURES.items() if measure.rates and measure.of_all_pairs]
OF_RECALLS = ("mean_recall_gap", "worst_recall_gap", "equal_opportunity", "overall_accuracy_equality", "tpr_gap")


def _user_rates(name: str, counts: Confusion) -> np.ndarray:
    """Return the rates of a user's measure. They are NaN for as long as its code may not be imported."""
    if not user_code.is_usable(name):
        return counts.total * np.nan
    function = user_code.imported(name)
    groups = counts.true.shape[:-1]
    try:
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = np.asarray(function(counts), dtype=float)
    except Exception as error:  # whatever the function raises
        raise UserError(f"The measure {name} raised {type(error).__name__}: {error}") from error
    if groups not in (rates.shape, rates.shape[:-1]):
        raise UserError(
            f"The measure {name} turned counts of shape {counts.true.shape} into {rates.shape}. It must give one "
            "rate for each group, or several on a last axis, and leave the other axes as they are."
        )
    rates = rates.reshape(*groups, -1)
    return np.where(np.isfinite(rates) & (counts.total > 0), rates, np.nan)


def measure_of(name: str) -> Measure:
    """Return a built-in measure by its name, or a user's by its import path."""
    title = f"{name.partition(':')[2].replace('_', '-').removesuffix('-gap')} gap"
    return MEASURES.get(name) or Measure(title, lambda counts: _user_rates(name, counts), reference_gap=100)


def measure_named(text: str) -> str:
    """Return the name of the measure that the user has typed. Typing an import path trusts its code."""
    if user_code.is_import_path(text):
        user_code.trust(text)
        return text
    name = MEASURE_ALIASES.get(as_key(text), as_key(text))
    if name not in MEASURES:
        raise UserError(f"--gap is {text!r}. {suggest(name, MEASURES)}")
    return name
