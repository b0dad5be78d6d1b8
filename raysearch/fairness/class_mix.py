"""Counts at an equal class mix.

A group whose rows are mostly of easy classes has a higher W-F1 under the very same confusion rates. So within a
language, a row of group g and class y weighs target(y) / P(y | g), with one target for all groups.
"""

import numpy as np

from raysearch.errors import UserError, suggest
from raysearch.fairness.measures import ratio
from raysearch.text import as_key

CLASS_MIXES = ("observed", "equal")
_TRACE = 1e-12  # a weight that adds to no mean over rows, and leaves a class's recall as it is


def class_mix_named(text: str) -> str:
    if (name := as_key(text)) not in CLASS_MIXES:
        raise UserError(f"--class-mix is {text!r}. {suggest(name, CLASS_MIXES)}")
    return name


def shared_classes(sizes: np.ndarray) -> np.ndarray:
    """From [..., groups, classes] to [..., 1, classes]: those that every group with any rows has."""
    return ((sizes > 0) | (sizes.sum(axis=-1, keepdims=True) == 0)).all(axis=-2, keepdims=True)


def at_equal_mix(confusion: np.ndarray) -> np.ndarray:
    """From [..., true class, languages, groups + 1, answer] to the three counts that every figure follows from.

    The target has each class's largest count in any group. A class that a group lacks cannot be weighed: its rows
    join those of the unknown group, which count for the score as they are.
    """
    rows = np.moveaxis(confusion, -4, -2)  # [..., languages, groups + 1, true class, answer]
    known, sizes = rows[..., :-1, :, :], rows[..., :-1, :, :].sum(axis=-1)
    shared = shared_classes(sizes)
    sizes = sizes * shared
    fullest = sizes.max(axis=-2, keepdims=True, initial=0)
    weights = ratio(fullest, fullest.sum(axis=-1, keepdims=True)) * ratio(sizes.sum(axis=-1, keepdims=True), sizes)
    weighed = known * np.where(shared, np.nan_to_num(weights), _TRACE)[..., None]
    unknown = rows[..., -1:, :, :] + (known * ~shared[..., None]).sum(axis=-3, keepdims=True)
    table = np.concatenate([weighed, unknown], axis=-3)
    return np.stack([table.sum(axis=-1), table.sum(axis=-2), np.diagonal(table, axis1=-2, axis2=-1)], axis=-4)


def with_one_row_in_doubt(resamples: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """Resampled counts, in which each class of each group has gained or lost about one right answer.

    A class of two rows may weigh as much as one of two hundred. If both are right, no resample of them differs.
    """
    noise = np.random.default_rng(seed).normal(0, 0.5**0.5, resamples[:, 0].shape) / (sizes + 1)
    noise[..., -1, :] = 0
    return resamples + (resamples[:, 0] * noise)[:, None] * np.array([0, 1, 1])[:, None, None, None]
