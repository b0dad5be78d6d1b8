"""Counts at an equal class mix.

A group whose rows are mostly of easy classes has a higher W-F1 under the very same confusion rates. So within a
language, a row of group g and class y weighs target(y) / P(y | g), with one target for all groups.
"""

import math

import numpy as np
import scipy

from raysearch.errors import UserError, suggest
from raysearch.fairness.cells import Cells
from raysearch.fairness.measures import ratio
from raysearch.text import as_key

CLASS_MIXES = ("observed", "equal")
_TRACE = 1e-12  # a weight that adds to no mean over rows, and leaves a class's recall as it is


def class_mix_named(text: str) -> str:
    name = as_key(text)
    if name not in CLASS_MIXES:
        raise UserError(f"--class-mix is {text!r}. {suggest(name, CLASS_MIXES)}")
    return name


def shared_classes(sizes: np.ndarray) -> np.ndarray:
    """Return [..., 1, classes]: whether every group with any rows has the class, from [..., groups, classes]."""
    return ((sizes > 0) | (sizes.sum(axis=-1, keepdims=True) == 0)).all(axis=-2, keepdims=True)


class ConfusionEntries:
    """The entries of the languages' confusion matrices that hold any utterance.

    Whole matrices for every resample would grow with the square of the classes, and be almost empty.
    """

    def __init__(self, cells: Cells, label: np.ndarray, prediction: np.ndarray, classes: int) -> None:
        self._shape = (len(cells.languages), classes)
        places = (cells.language * classes + label) * classes + prediction
        occupied, self.of_utterance = np.unique(places, return_inverse=True)
        # Each entry's true class and its answer, as positions in a flattened [languages, classes] table.
        self._true, answer = np.divmod(occupied, classes)
        self._predicted = self._true // classes * classes + answer

    def __len__(self) -> int:
        return len(self._true)

    def counts(self, tally: np.ndarray) -> np.ndarray:
        """From [..., groups, entries] to [..., true / predicted / correct, languages, groups, classes]."""
        predicted = self._summed(tally, self._predicted)
        correct = self.by_true_class(tally * (self._true == self._predicted))
        return np.stack([self.by_true_class(tally), predicted, correct], axis=-4)

    def by_true_class(self, tally: np.ndarray) -> np.ndarray:
        """From [..., groups, entries] to [..., languages, groups, classes]."""
        return self._summed(tally, self._true)

    def by_entry(self, table: np.ndarray) -> np.ndarray:
        """From [..., languages, groups, classes] to [..., groups, entries]: the value of each entry's true class."""
        language, label = np.divmod(self._true, self._shape[1])
        return np.swapaxes(table, -3, -2)[..., language, label]

    def _summed(self, tally: np.ndarray, places: np.ndarray) -> np.ndarray:
        entries = np.arange(len(self))
        adding = scipy.sparse.csr_array(
            (np.ones(len(self)), (places, entries)), shape=(math.prod(self._shape), len(self))
        )
        rows = tally.reshape(math.prod(tally.shape[:-1]), len(self))
        sums = (adding @ rows.T).T.reshape(*tally.shape[:-1], *self._shape)
        return np.swapaxes(sums, -3, -2)


def at_equal_mix(tally: np.ndarray, entries: ConfusionEntries) -> np.ndarray:
    """Turn a tally [..., groups + 1, entries] into the three counts, weighed to an equal class mix.

    The target has each class's largest count in any group. A class that a group lacks cannot be weighed: its rows
    join those of the unknown group, which count for the score as they are.
    """
    known = tally[..., :-1, :]
    sizes = entries.by_true_class(known)  # [..., languages, groups, classes]
    shared = shared_classes(sizes)
    sizes = sizes * shared
    fullest = sizes.max(axis=-2, keepdims=True, initial=0)
    weights = ratio(fullest, fullest.sum(axis=-1, keepdims=True)) * ratio(sizes.sum(axis=-1, keepdims=True), sizes)
    weighed = known * entries.by_entry(np.where(shared, np.nan_to_num(weights), _TRACE))
    unknown = tally[..., -1:, :] + (known * entries.by_entry(~shared)).sum(axis=-2, keepdims=True)
    return entries.counts(np.concatenate([weighed, unknown], axis=-2))


def with_one_answer_perturbed(resamples: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """Return resampled counts in which each class of each group has gained or lost about one right answer.

    A class of two rows may weigh as much as one of two hundred. If both are right, no resample of them differs.
    """
    noise = np.random.default_rng(seed).normal(0, 0.5**0.5, resamples[:, 0].shape) / (sizes + 1)
    noise[..., -1, :] = 0
    return resamples + (resamples[:, 0] * noise)[:, None] * np.array([0, 1, 1])[:, None, None, None]
