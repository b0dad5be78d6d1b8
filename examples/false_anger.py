"""A measure of your own: is one group called angry, when it is not, more often than the other?"""

import numpy as np

from raysearch.fairness.measures import Confusion


def false_anger(counts: Confusion) -> np.ndarray:
    """Each group's rate, from counts that are [..., groups, classes]. The gap is the difference between groups."""
    anger = counts.labels.index("anger")
    wrongly = counts.predicted[..., anger] - counts.correct[..., anger]
    return wrongly / (counts.total[..., 0] - counts.true[..., anger])
