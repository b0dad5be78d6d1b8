"""The linear head: logistic regression on each clip's cached features. It needs no torch, and takes about a second."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from raysearch.config.spec import Spec
from raysearch.corpus.predictions import predicted_labels
from raysearch.corpus.utterances import Utterance, cells_of
from raysearch.corpus.windows import Windows
from raysearch.fairness.cells import code
from raysearch.fairness.metrics import Outcomes, defined_mean, language_figure
from raysearch.features.cache import FeatureCache
from raysearch.objectives.skew import SkewSettings
from raysearch.parallel import in_threads

DECAYS = (0.3, 0.1, 0.03)  # times the features per training utterance, times the sum of squared weights
ITERATIONS = 20  # for each
VOICE_PENALTY = 200  # how much more a weight costs, per share of the features' variance that voices have along it
MAX_VOICES = 256
MAX_BYTES = 2**30  # of training features in memory. A larger corpus is thinned evenly


@dataclass(frozen=True)
class LinearHead:
    mean: np.ndarray  # [width]
    weight: np.ndarray  # [labels, width], with the features' scales folded in
    bias: np.ndarray
    train_loss: float

    def scores(self, features: np.ndarray) -> np.ndarray:
        """[utterances, labels]: log-probabilities."""
        return log_softmax(((features - self.mean) @ self.weight.T + self.bias).astype(np.float64), axis=1)

    def buffers(self) -> dict[str, np.ndarray]:
        """As a network names them."""
        return {f"linear_head.{name}": np.ascontiguousarray(getattr(self, name)) for name in ("mean", "weight", "bias")}


def clip_features(cache: FeatureCache, utterances: Sequence[Utterance]) -> np.ndarray:
    """[utterances, width]: each clip's mean and deviation, or its mean alone, with all chosen layers side by side."""

    def heard(tokens: np.ndarray) -> np.ndarray:
        if tokens.dtype == np.int16:  # the bits of bfloat16, which are the upper half of a float32
            tokens = (tokens.astype(np.int32) << 16).view(np.float32)
        return tokens[-2:].flatten() if cache.has_spread else tokens.mean(axis=0, dtype=np.float32)

    return np.stack([heard(cache.get(utterance)) for utterance in utterances])


def _voice_directions(
    features: np.ndarray, targets: np.ndarray, speakers: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The directions [voices, width] in which speakers differ whatever they express, and how much to shrink each.

    A corpus has few voices, so what tells its own apart says little of new ones.
    """
    voices = [name for name, _ in Counter(filter(None, speakers)).most_common(MAX_VOICES)]
    is_voice = code(speakers, voices)[:, None] == np.arange(len(voices))
    design = np.hstack([is_voice, targets[:, None] == np.unique(targets)]).astype(np.float32)
    prior = np.diag(np.arange(design.shape[1]) < len(voices))  # each voice has one more utterance, an average one
    effects = np.linalg.solve(design.T @ design + prior, design.T @ features)[: len(voices)]
    _, spread, directions = np.linalg.svd(effects, full_matrices=False)
    return directions, 1 - (1 + VOICE_PENALTY * np.square(spread) / max(effects.size, 1)) ** -0.5


class HeadFitter:
    """One training split, for heads under any corrections for skew. The same data gives the same head, to the bit."""

    def __init__(
        self,
        cache: FeatureCache,
        train: Sequence[Utterance],
        dev: Sequence[Utterance],
        labels: Sequence[str],
        spec: Spec,
        decays: Sequence[float] = (),
    ) -> None:
        windows = Windows.of(train)
        train, self._shares = windows.clips, windows.shares
        if (share := MAX_BYTES / (len(train) * clip_features(cache, train[:1]).nbytes)) < 1:
            rows = np.random.default_rng(0).permutation(len(train))[: int(share * len(train))]
            train, self._shares = [train[row] for row in rows], self._shares[rows]
        self._features, self._cells = clip_features(cache, train), cells_of(train, spec.data)
        self._mean, self._deviation = self._features.mean(axis=0), self._features.std(axis=0) + np.float32(1e-5)
        self._features -= self._mean
        self._features /= self._deviation
        self._labels, self._targets = labels, code([utterance.label for utterance in train], labels)
        with threadpool_limits(1, "blas"):
            self._voices = _voice_directions(self._features, self._targets, [u.speaker for u in train])
            self._features = self._without_voices(self._features)
        self._dev = Windows.of(dev)
        self._dev_features = clip_features(cache, self._dev.clips)
        self._dev_labels = [utterance.label for utterance in dev]
        self._dev_cells = cells_of(dev, spec.data)
        self._search, self._decays, self._heads = spec.search, decays, dict[str, LinearHead]()

    def _without_voices(self, rows: np.ndarray) -> np.ndarray:
        """The map is symmetric, so weights that were fitted behind it take it over by the same call."""
        directions, shrinkage = self._voices
        return rows - (rows @ directions.T * shrinkage) @ directions

    def heads(self, skews: Sequence[SkewSettings]) -> list[LinearHead]:
        with threadpool_limits(1, "blas"):  # or the rounding would follow the number of cores
            return list(in_threads(self._best, skews))

    def head(self, skew: SkewSettings) -> LinearHead:
        return self.heads([skew])[0]

    def _best(self, skew: SkewSettings) -> LinearHead:
        """With the decay that scores best on dev. Of equals, it is the strongest."""
        if (key := repr(skew.sharing_key())) not in self._heads:
            self._heads[key] = max(self._path(skew), key=self._dev_score)
        return self._heads[key]

    def scores_on_dev(self, head: LinearHead) -> np.ndarray:
        return self._dev.joined(head.scores(self._dev_features))

    def _dev_score(self, head: LinearHead) -> float:
        answers = predicted_labels(self._labels, self.scores_on_dev(head))
        counts = Outcomes.of(self._dev_cells, self._dev_labels, answers, self._search.class_mix).counts()
        return float(defined_mean(language_figure(counts, self._search.score)))

    def _path(self, skew: SkewSettings) -> list[LinearHead]:
        """One head for each decay, each starting from the one before."""
        features, targets, size = self._features, self._targets, len(self._labels)
        counts, cell = self._cells.label_counts(targets, size, self._shares), (self._cells.language, self._cells.group)
        offsets = skew.logit_offsets(counts)[cell]
        shares = skew.label_weights(counts)[(*cell, targets)] * self._shares / self._shares.sum()
        wanted = np.eye(size)[targets]

        def loss_and_gradient(flat: np.ndarray, decay: float) -> tuple[float, np.ndarray]:
            weight, bias = flat[:-size].reshape(size, -1), flat[-size:]
            scores = log_softmax(features @ weight.T.astype(np.float32) + bias + offsets, axis=1)
            errors = (np.exp(scores) - wanted) * shares[:, None]
            gradient = errors.T.astype(np.float32) @ features + 2 * decay * weight
            loss = -(scores * wanted).sum(axis=1) @ shares + decay * np.square(weight).sum()
            return loss, np.concatenate([gradient.ravel(), errors.sum(axis=0)])

        flat, heads = np.zeros(size * (features.shape[1] + 1)), []
        for decay in np.multiply(self._decays or DECAYS, features.shape[1] / len(features)):
            found = minimize(loss_and_gradient, flat, (decay,), "L-BFGS-B", jac=True, options={"maxiter": ITERATIONS})
            flat = found.x
            weight, bias = flat[:-size].reshape(size, -1), flat[-size:].astype(np.float32)
            loss = found.fun - decay * np.square(weight).sum()
            folded = self._without_voices(weight) / self._deviation
            heads.append(LinearHead(self._mean, folded.astype(np.float32), bias, float(loss)))
        return heads
