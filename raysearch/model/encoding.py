"""Computes a frozen encoder's features for the cache, and turns cached features back into tensors."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from raysearch import user_code
from raysearch.model.backbone import Backbone
from raysearch.model.batch_invariance import is_whisper_style, make_batch_invariant
from raysearch.parallel import in_threads

_ROWS = {"cpu": 256, "cuda": 2048}  # positions in one matrix product
_PRODUCTS = 6  # matrix products in a batch. On average, half of the last one is padding


class FrozenEncoder:
    """Encodes clips so that a clip's features never depend on the rest of its batch.

    An encoder that cannot be made batch-invariant is given one clip at a time.
    """

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        backbone = backbone.encoding
        self._backbone = backbone
        self._encoder = backbone.load_encoder().to(device).eval()
        is_built_in = not user_code.is_import_path(backbone.settings.backbone)
        self._in_threads = is_built_in and device.type == "cpu"  # a user's backbone may not be thread-safe
        self._batch_frames = 0  # the most mel frames in a batch. With 0, every clip is a batch of its own
        if is_built_in and is_whisper_style(self._encoder):
            make_batch_invariant(self._encoder, _ROWS[device.type])
            self._batch_frames = 2 * _PRODUCTS * _ROWS[device.type]

    def _batches(self, clips: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        batch: list[np.ndarray] = []
        longest = 0
        for samples in clips:
            frames = self._backbone.mel_frames(len(samples))
            if batch and max(longest, frames) * (len(batch) + 1) > self._batch_frames:
                yield batch
                batch = []
                longest = 0
            batch.append(samples)
            longest = max(longest, frames)
        if batch:
            yield batch

    def encode(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the features of one batch of clips."""
        with torch.inference_mode():
            encoded = [features.contiguous().cpu() for features in self._backbone.encode(self._encoder, clips)]
        return [_to_cache(features) for features in encoded]

    def _encode_on_one_core(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        torch.set_num_threads(1)
        return self.encode(clips)

    def __call__(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield each clip's features, in order. Clips that are sorted by length need the least padding.

        Each of torch's threads gets batches of its own. Were they to share every product, all would wait for the one
        whose core another process has taken.
        """
        if not self._in_threads:
            for batch in self._batches(clips):
                yield from self.encode(batch)
            return
        threads = torch.get_num_threads()
        try:
            for batch_features in in_threads(self._encode_on_one_core, self._batches(clips), threads):
                yield from batch_features
        finally:
            torch.set_num_threads(threads)


def _to_cache(features: Tensor) -> np.ndarray:
    if features.dtype == torch.bfloat16:
        features = features.view(torch.int16)  # NumPy has no bfloat16, so the bits are kept as integers
    return features.numpy()


def from_cache(features: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(np.array(features))
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
