"""A checkpoint's answers: its predicted labels, its losses, and the table in which a run stores them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import scipy

from raysearch.corpus.utterances import Utterance, columns_of
from raysearch.fairness.cells import code

PROBABILITY = "probability_"  # before each label, in the names of columns


def utterance_losses(utterances: Sequence[Utterance], labels: Sequence[str], scores: np.ndarray) -> np.ndarray:
    """Return each utterance's cross-entropy, from log-probabilities [utterances, labels].

    It is NaN where the true label is not one that the model can give.
    """
    padded = np.pad(scores, ((0, 0), (0, 1)), constant_values=np.nan)
    return -padded[np.arange(len(utterances)), code([utterance.label for utterance in utterances], labels)]


def predicted_labels(labels: Sequence[str], scores: np.ndarray) -> list[str]:
    """Return the likeliest label of each row of `scores` [utterances, labels].

    An utterance without speech has NaN scores. Its prediction is the empty string, which counts as wrong.
    """
    has_speech = ~np.isnan(scores).any(axis=1)
    return [
        labels[index] if is_speech else "" for index, is_speech in zip(scores.argmax(axis=1), has_speech, strict=True)
    ]


def answers_table(utterances: Sequence[Utterance], labels: Sequence[str], scores: np.ndarray) -> pa.Table:
    """Build the table of a checkpoint's predictions, which `raysearch metrics` can read.

    It has the manifest's columns, then `prediction`, `loss` and the probability of each label.
    """
    losses = utterance_losses(utterances, labels, scores).astype(np.float32)
    names = [PROBABILITY + label for label in labels]
    probabilities = dict(zip(names, scipy.special.softmax(scores, axis=1).astype(np.float32).T, strict=True))
    outputs = {"prediction": predicted_labels(labels, scores), "loss": losses} | probabilities
    left_out = {"audio", "split", "transcript", *outputs}
    manifest_columns = {name: column for name, column in columns_of(utterances).items() if name not in left_out}
    return pa.table(manifest_columns | outputs)


def probabilities_in(table: pa.Table) -> np.ndarray:
    """Return the probabilities [utterances, labels] in a table that `answers_table` built. Empty if it has none."""
    names = table.column_names
    after_loss = names[names.index("loss") + 1 :] if "loss" in names else []
    return np.array([table[name].to_numpy() for name in after_loss if name.startswith(PROBABILITY)], dtype=float).T
