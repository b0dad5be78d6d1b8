"""Whether a model is right as often as it says that it is, for each group."""

import numpy as np

from raysearch.fairness.metrics import Outcomes
from raysearch.schema import Record

BINS = 8  # with as many utterances in each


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
