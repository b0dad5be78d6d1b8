"""A frozen encoder's features, to and from the cache."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from raysearch import user_code
from raysearch.model.backbone import Backbone
from raysearch.model.batch_invariance import is_whisper_style, make_batch_invariant
from raysearch.parallel import in_threads

_ROWS = {"cpu": 256, "cuda": 2048}  # positions in one matrix product
_PRODUCTS = 6  # in a batch. On average, half of the last is padding


class FrozenEncoder:
    """A clip's features never depend on its neighbours. An encoder that cannot promise that hears one at a time."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        backbone = backbone.encoding
        self._backbone, self._encoder = backbone, backbone.load_encoder().to(device).eval()
        is_ours = not user_code.is_import_path(backbone.settings.backbone)  # a user's may not be safe in threads
        self._in_threads, self._batch_frames = is_ours and device.type == "cpu", 0
        if is_ours and is_whisper_style(self._encoder):
            make_batch_invariant(self._encoder, _ROWS[device.type])
            self._batch_frames = 2 * _PRODUCTS * _ROWS[device.type]

    def _batches(self, clips: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        batch, longest = list[np.ndarray](), 0
        for samples in clips:
            frames = self._backbone.mel_frames(len(samples))
            if batch and max(longest, frames) * (len(batch) + 1) > self._batch_frames:
                yield batch
                batch, longest = [], 0
            batch.append(samples)
            longest = max(longest, frames)
        if batch:
            yield batch

    def encode(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        """One batch."""
        with torch.inference_mode():
            found = [own.contiguous().cpu() for own in self._backbone.encode(self._encoder, clips)]
        # NumPy has no bfloat16, so its bits are kept as integers.
        return [(own.view(torch.int16) if own.dtype == torch.bfloat16 else own).numpy() for own in found]

    def _encode_on_one_core(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        torch.set_num_threads(1)
        return self.encode(clips)

    def __call__(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Each clip's features, in order. Clips that come in the order of their lengths need the least padding.

        Each of torch's threads gets batches of its own. Were they to share every product, all would wait for the one
        whose core another process has taken.
        """
        if not self._in_threads:
            yield from (features for batch in self._batches(clips) for features in self.encode(batch))
            return
        threads = torch.get_num_threads()
        try:
            for found in in_threads(self._encode_on_one_core, self._batches(clips), threads):
                yield from found
        finally:
            torch.set_num_threads(threads)


def from_cache(features: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(np.array(features))
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
