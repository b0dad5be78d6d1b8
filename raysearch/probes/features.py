"""A corpus' pooled features, and their principal components. Memory does not grow with the width of the features."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from raysearch.config.sections import Model
from raysearch.corpus.utterances import Utterance
from raysearch.features.cache import FeatureCache, cache_root
from raysearch.progress import OnProgress

# On CREMA-D's folds, keeping all of the sketched directions gains 0.1 W-F1, and sketching only those that are kept
# loses 0.7, because the weaker components are then found badly.
COMPONENTS = 384
SKETCHED_DIRECTIONS = 1024
CHUNK_BYTES = 64 * 2**20  # of features that are held at a time
_NEGLIGIBLE = 1e-10  # of the largest eigenvalue. Fewer clips than components leave directions with none


def pooled_features(cache: FeatureCache, clip: Utterance) -> np.ndarray:
    """Return a clip's mean and then its deviation, or its mean alone. Each has all cached layers side by side."""
    tokens = cache.get(clip)
    if tokens.dtype == np.int16:  # the bits of bfloat16, which are the upper half of a float32
        tokens = (tokens.astype(np.int32) << 16).view(np.float32)
    return tokens[-2:].flatten() if cache.has_spread else tokens.mean(axis=0, dtype=np.float32)


@dataclass(frozen=True)
class Selection:
    """The part of the pooled features that a probe is fitted on."""

    statistics: int  # 1 for the mean alone, and 2 for the mean and the deviation
    first_layer: int
    end_layer: int
    speech_weight: float = 1.0
    words_weight: float = 0.0

    @property
    def unweighted(self) -> "Selection":
        return Selection(self.statistics, self.first_layer, self.end_layer)

    @classmethod
    def of(cls, model: Model, cache: FeatureCache) -> "Selection":
        settings = model.probe
        layers = cache.layers
        first, end = {
            "all": (0, layers),
            "lower": (0, layers - layers // 3),
            "upper": (layers // 2, layers),
            "last": (layers - 1, layers),
        }[settings.layers]
        statistics = 2 if cache.has_spread and settings.pooling == "mean_deviation" else 1
        if not model.reads_words:
            return cls(statistics, first, end)
        return cls(statistics, first, end, settings.speech_weight, settings.words_weight)


ALL_OF_THE_WORDS = Selection(statistics=2, first_layer=0, end_layer=1)  # their cache keeps all layers as one


@dataclass(frozen=True)
class Reduced:
    """Standardised features in a few directions, which are found without the labels."""

    components: np.ndarray  # [clips, components]
    basis: np.ndarray  # [columns, components]
    columns: np.ndarray  # of the pooled features


def side_by_side(parts: Sequence[tuple[Reduced, float]]) -> Reduced:
    """Join the components of several modalities, each with its weight.

    A probe's decay grows with its number of features. So each part is also scaled by its share of them, and at a
    weight of 1 it is shrunk just as it would be alone.
    """
    columns = np.concatenate([part.columns for part, _ in parts])
    scales = [np.float32(weight * np.sqrt(len(columns) / len(part.columns))) for part, weight in parts]
    components = [scale * part.components for scale, (part, _) in zip(scales, parts, strict=True)]
    bases = [scale * part.basis for scale, (part, _) in zip(scales, parts, strict=True)]
    return Reduced(np.hstack(components), scipy.linalg.block_diag(*bases), columns)


class PooledFeatures:
    """Every clip's pooled features, standardised, in a temporary file that is read in chunks."""

    def __init__(self, cache: FeatureCache, clips: Sequence[Utterance], on_progress: OnProgress) -> None:
        self._on_progress = on_progress
        self._shape = (2 if cache.has_spread else 1, cache.layers, -1)
        self._rows = len(clips)
        self.width = len(pooled_features(cache, clips[0]))
        self._chunk_rows = max(CHUNK_BYTES // (4 * self.width), 1)
        self._file = tempfile.TemporaryFile(dir=cache_root())  # noqa: SIM115  It lasts until `close`

        # Counted from one clip's features, the sum of squares does not drown the variance in rounding.
        origin = pooled_features(cache, clips[0])
        sums = np.zeros((2, self.width))
        for first in range(0, len(clips), self._chunk_rows):
            chunk = np.stack([pooled_features(cache, clip) for clip in clips[first : first + self._chunk_rows]])
            chunk -= origin
            sums += [chunk.sum(axis=0), np.einsum("ij,ij->j", chunk, chunk)]
            self._file.write(chunk.data)
            on_progress("Reading features", first + len(chunk), len(clips))
        shift, mean_square = sums / len(clips)
        self.mean = (origin + shift).astype(np.float32)
        self.deviation = (np.sqrt(np.maximum(mean_square - shift**2, 0)) + 1e-5).astype(np.float32)
        for chunk in self._chunks():
            chunk -= shift.astype(np.float32)
            chunk /= self.deviation
            self._file.seek(-chunk.nbytes, os.SEEK_CUR)
            self._file.write(chunk.data)

    def close(self) -> None:
        self._file.close()

    def reduced(self, selection: Selection) -> Reduced:
        """Return the selection's principal components.

        Randomised subspace iteration, with one power step, finds a wider sketch. Its strongest directions are kept.
        """
        columns = self._selected(np.arange(self.width)[None], selection)[0]
        if len(columns) <= SKETCHED_DIRECTIONS:
            basis = np.eye(len(columns), dtype=np.float32)
        else:
            random = np.random.default_rng(0)
            basis = self._span(
                selection, lambda chunk: random.standard_normal((len(chunk), SKETCHED_DIRECTIONS), np.float32)
            )
            basis = self._span(selection, lambda chunk: chunk @ basis)
        sketch = np.concatenate([self._selected(chunk, selection) @ basis for chunk in self._chunks()])
        if basis.shape[1] <= COMPONENTS:
            return Reduced(sketch, basis, columns)
        _, by_rising_variance = np.linalg.eigh(sketch.T @ sketch)
        strongest = by_rising_variance[:, -COMPONENTS:]
        return Reduced(sketch @ strongest, basis @ strongest, columns)

    def _span(self, selection: Selection, mixtures: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return a basis for some weighted sums of the clips' features. `mixtures` gives a chunk's weights."""
        total = None
        for chunk in self._chunks():
            features = self._selected(chunk, selection)
            part = features.T @ mixtures(features)
            total = part if total is None else np.add(total, part, out=total)
        assert total is not None
        return _orthonormal(total)

    def _selected(self, features: np.ndarray, selection: Selection) -> np.ndarray:
        by_layer = features.reshape(len(features), *self._shape)
        wanted = by_layer[:, : selection.statistics, selection.first_layer : selection.end_layer]
        return wanted.reshape(len(features), -1)

    def _chunks(self) -> Iterator[np.ndarray]:
        """Yield the file's rows in chunks. They share one buffer, so each is valid only until the next is read."""
        buffer = np.empty((min(self._chunk_rows, self._rows), self.width), dtype=np.float32)
        self._file.seek(0)
        for first in range(0, self._rows, self._chunk_rows):
            chunk = buffer[: self._rows - first]
            self._file.readinto(chunk.data)
            yield chunk
            self._on_progress("Reducing features", first + len(chunk), self._rows)


def memory_for_probes(clips: int, width: int, selections: int, folds: int, labels: int) -> int:
    """Estimate the bytes that fitting holds at its peak. The features themselves stay on disk."""
    reduced = 4 * COMPONENTS * selections * (clips + width)
    reducing = 2 * min(CHUNK_BYTES, 4 * clips * width) + SKETCHED_DIRECTIONS * (16 * width + 8 * clips)
    fitting = 4 * clips * (2 * (folds + 1) * COMPONENTS + 200 * labels)
    return reduced + max(reducing, fitting)


def _orthonormal(directions: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the columns' span."""
    exact = directions.astype(np.float64)
    values, vectors = np.linalg.eigh(exact.T @ exact)
    kept = values > _NEGLIGIBLE * values[-1]
    return directions @ (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
