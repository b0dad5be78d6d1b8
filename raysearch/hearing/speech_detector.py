"""Finds speech with Silero VAD: https://github.com/snakers4/silero-vad (MIT).

Its package ships the weights, which are run here on all frames at once; a test holds the result to the package's own.
The package's model takes a call for each frame, which is six times as slow, and its import sets torch to one thread
for the whole process. Its faster form needs onnxruntime, which sends telemetry.
"""

import importlib.util
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from raysearch.hearing.segments import FRAME
from raysearch.optional_dependencies import require_train_extra

_CONTEXT = 64  # samples of the frame before
# Silero takes some tones and melodies for speech. A voice is never this pure, nor this steady.
_PURE = 0.999  # the share of a frame's power that lies in its `_PEAK_BINS` strongest bins
_PEAK_BINS = 8
_STEADY = 0.995  # the cosine between the spectra of two frames that are `_APART` frames apart
_APART = 2
_RUMBLE_BINS = 4  # an offset or a hum below 125 Hz may be far louder than the speech over it

State = tuple[Tensor, Tensor] | None


def _is_tone(frames: np.ndarray) -> np.ndarray:
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))[:, _RUMBLE_BINS:]) ** 2 + 1e-20
    shares = power / power.sum(axis=1, keepdims=True)
    is_tone = np.partition(shares, -_PEAK_BINS, axis=1)[:, -_PEAK_BINS:].sum(axis=1) >= _PURE
    is_steady = np.sqrt(shares[_APART:] * shares[:-_APART]).sum(axis=1) >= _STEADY
    is_tone[_APART:] |= is_steady
    is_tone[:-_APART] |= is_steady
    return is_tone


class SpeechDetector:
    def __init__(self) -> None:
        require_train_extra("silero_vad")
        package = importlib.util.find_spec("silero_vad")
        assert package and package.origin
        self._weights = safetensors.torch.load_file(Path(package.origin).parent / "data/silero_vad_16k.safetensors")
        self._lstm = nn.LSTM(128, 128, device="meta")  # so that it draws nothing from torch's generator
        lstm_weights = {
            name: self._weights[f"lstm_cell.{name.removesuffix('_l0')}"] for name in self._lstm.state_dict()
        }
        self._lstm.load_state_dict(lstm_weights, assign=True)

    @torch.inference_mode()
    def silero(self, samples: np.ndarray, state: State = None) -> tuple[np.ndarray, State]:
        """Return each frame's probability of speech, and the state to go on from. `samples` must be whole frames."""
        weights = self._weights
        pad = nn.functional.pad
        frames = pad(torch.from_numpy(samples), (_CONTEXT, 0)).unfold(0, _CONTEXT + FRAME, FRAME)[:, None]
        spectra = torch.conv1d(pad(frames, (0, _CONTEXT), "reflect"), weights["stft_conv.weight"], stride=128)
        hidden = torch.hypot(*spectra.chunk(2, dim=1))
        for layer, stride in {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}.items():
            hidden = torch.conv1d(hidden, weights[f"{layer}.weight"], weights[f"{layer}.bias"], stride, 1).relu()
        hidden, state = self._lstm(hidden[..., 0], state)
        logits = hidden.relu() @ weights["final_conv.weight"].flatten() + weights["final_conv.bias"]
        return logits.sigmoid().numpy(), state

    def __call__(self, frames: np.ndarray, state: State = None) -> tuple[np.ndarray, State]:
        """Return the same as `silero`, for [frames, samples] at any volume. A tone gets a probability of 0."""
        frames = frames - frames.mean()
        gain = 1 / max(float(np.abs(frames).max()), 1e-4)  # at full scale it misses the fewest whispers and shouts
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # on products this small, more would only wait for each other
        try:
            speech, state = self.silero(frames.flatten() * np.float32(gain), state)
        finally:
            torch.set_num_threads(threads)
        return np.where(_is_tone(frames), 0, speech), state
