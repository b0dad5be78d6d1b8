"""The clips that probes are fitted on, in coordinates in which a few gradient steps are enough."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from raysearch.fairness.cells import Cells, code
from raysearch.probes.features import Reduced

VOICE_PENALTY = 200  # how much more a weight costs, per share of the features' variance that voices have along it
MAX_VOICES = 256


@dataclass(frozen=True)
class Clips:
    """What is known of every window of the corpus, besides its features."""

    targets: np.ndarray
    labels: int
    cells: Cells
    shares: np.ndarray  # each one's share of its recording
    speakers: np.ndarray


class TrainingSet:
    """Some rows of the corpus. They are sorted into **blocks** of one language, class and group each."""

    def __init__(self, clips: Clips, rows: np.ndarray, reduced: Reduced) -> None:
        by_class = clips.cells.within_classes(clips.targets, clips.labels)
        self.rows = rows[np.argsort(by_class.index[rows], kind="stable")]
        self.targets = clips.targets[self.rows]
        self.shares = clips.shares[self.rows].astype(np.float32)
        languages, groups = clips.cells.shape
        self.counts = by_class.take(self.rows).sums(clips.shares[self.rows]).reshape(languages, clips.labels, groups)

        places, self.block_starts, self.block_sizes = np.unique(
            by_class.index[self.rows], return_index=True, return_counts=True
        )
        self.block_language, self.block_label, self.block_group = np.unravel_index(places, self.counts.shape)

        self.reduced = reduced
        components = reduced.components[self.rows]
        self._centre = components.mean(axis=0)
        components -= self._centre
        shrink = _without_voices(components, self.targets, clips.speakers[self.rows], len(reduced.columns))
        variances, rotation = np.linalg.eigh(shrink @ (components.T @ components / len(components)) @ shrink)
        self._transform = (shrink @ rotation).astype(np.float32)
        self.variances = np.append(np.maximum(variances, 0), 1).astype(np.float32)

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """Return the inputs [rows, components + 1] of any rows of the corpus.

        On the training rows the columns are uncorrelated. They come in order of rising variance, and the last one is
        the constant 1 of the bias.
        """
        inputs = np.ones((len(rows), len(self.variances)), dtype=np.float32)
        inputs[:, :-1] = (self.reduced.components[rows] - self._centre) @ self._transform
        return inputs

    def on_standardised_features(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn weights [labels, inputs] into weights [labels, columns] and a bias with the same logits."""
        on_components = weights[:, :-1] @ self._transform.T
        return on_components @ self.reduced.basis.T, weights[:, -1] - on_components @ self._centre


def _without_voices(components: np.ndarray, targets: np.ndarray, speakers: np.ndarray, width: int) -> np.ndarray:
    """Return a symmetric map that shrinks the directions in which speakers differ, whatever they express.

    A corpus has few voices, so what tells its own apart says little of new ones.
    """
    voices = [name for name, _ in Counter(filter(None, speakers)).most_common(MAX_VOICES)]
    is_voice = code(speakers.tolist(), voices)[:, None] == np.arange(len(voices))
    design = np.hstack([is_voice, targets[:, None] == np.unique(targets)]).astype(np.float32)
    prior = np.diag(np.arange(design.shape[1]) < len(voices))  # each voice has one more utterance, an average one
    effects = np.linalg.solve(design.T @ design + prior, design.T @ components)[: len(voices)]
    _, spread, directions = np.linalg.svd(effects.astype(np.float64), full_matrices=False)
    shrinkage = 1 - (1 + VOICE_PENALTY * np.square(spread) / max(len(voices) * width, 1)) ** -0.5
    return np.eye(components.shape[1]) - (directions.T * shrinkage) @ directions
