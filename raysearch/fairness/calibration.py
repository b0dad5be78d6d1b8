"""Whether a model is right as often as it says that it is, for each group."""

from typing import NamedTuple

import numpy as np

from raysearch.fairness.metrics import Outcomes
from raysearch.schema import Record

BINS = 8  # with as many utterances in each
_NEWTON_STEPS = 8
_MAX_FACTOR = 4.0  # by which a temperature may sharpen or flatten the probabilities


class Calibration(Record):
    """One group's calibration, in points. Confidence is the probability of the label that the model gave."""

    utterances: int
    confidence: float
    accuracy: float
    error: float  # the expected calibration error: the mean distance between the two, over the bins
    error_if_calibrated: float  # what chance alone would make it
    bins: list[tuple[float, float]]  # confidence and accuracy


def calibration(confidence: np.ndarray, is_right: np.ndarray) -> Calibration:
    """Return the calibration of some answers, from each one's confidence and whether it was right."""
    bins = np.array_split(np.argsort(confidence, kind="stable"), min(BINS, len(confidence)))
    misses = [abs(confidence[rows].sum() - is_right[rows].sum()) for rows in bins]
    # The mean absolute value of a normal variable is its deviation times the root of 2 / pi.
    by_chance = [np.sqrt(2 / np.pi * (confidence * (1 - confidence))[rows].sum()) for rows in bins]
    return Calibration(
        utterances=len(confidence),
        confidence=100 * confidence.mean(),
        accuracy=100 * is_right.mean(),
        error=100 * sum(misses) / len(confidence),
        error_if_calibrated=100 * sum(by_chance) / len(confidence),
        bins=[(100 * confidence[rows].mean(), 100 * is_right[rows].mean()) for rows in bins],
    )


def group_calibrations(outcomes: Outcomes, probabilities: np.ndarray) -> dict[str, Calibration]:
    """Return each group's calibration over all languages. `probabilities` is [utterances, labels]."""
    confidence = probabilities.max(axis=1)
    is_right = outcomes.label == outcomes.prediction
    cells = outcomes.cells
    is_answered = ~np.isnan(confidence)  # a clip without speech has no confidence
    members = {group: (cells.group == index) & is_answered for index, group in enumerate(cells.groups)}
    return {group: calibration(confidence[rows], is_right[rows]) for group, rows in members.items() if rows.any()}


def overall_calibration(outcomes: Outcomes, probabilities: np.ndarray) -> Calibration | None:
    """Return the calibration of all answers, or None if there is none."""
    confidence = probabilities.max(axis=1)
    is_answered = ~np.isnan(confidence)
    is_right = outcomes.label == outcomes.prediction
    return calibration(confidence[is_answered], is_right[is_answered]) if is_answered.any() else None


class Kept(NamedTuple):
    """What is left of a group if answers below some confidence are withheld, in per cent."""

    share: float
    accuracy: float | None


def kept_at(outcomes: Outcomes, probabilities: np.ndarray, threshold: float) -> dict[str, Kept]:
    """Return what each group keeps if only answers with at least that probability are given."""
    is_kept = probabilities.max(axis=1) >= threshold
    is_right = outcomes.label == outcomes.prediction
    by_group = {}
    for index, group in enumerate(outcomes.cells.groups):
        members = outcomes.cells.group == index
        if members.any():
            right = is_right[members & is_kept]
            by_group[group] = Kept(100 * len(right) / members.sum(), 100 * right.mean() if len(right) else None)
    return by_group


def fitted_temperature(logits: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """Return the number by which to divide logits [labels, answers] so that the targets are likeliest.

    The loss is convex in its inverse, so Newton's method finds it. It is bounded, since without errors it would be 0.
    """
    of_target = logits[targets, np.arange(len(targets))]
    below_top = logits - logits.max(axis=0)
    inverse = 1.0
    for _ in range(_NEWTON_STEPS):
        probabilities = np.exp(inverse * below_top)
        probabilities /= probabilities.sum(axis=0)
        mean = (probabilities * logits).sum(axis=0)
        curvature = weights @ (probabilities * np.square(logits - mean)).sum(axis=0)
        step = float(weights @ (mean - of_target) / max(curvature, 1e-12))
        inverse = float(np.clip(inverse - np.clip(step, -inverse, inverse / 2), 1 / _MAX_FACTOR, _MAX_FACTOR))
        if abs(step) < 1e-3:
            break
    return 1 / inverse
