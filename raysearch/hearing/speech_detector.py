"""Finds speech with Silero VAD: https://github.com/snakers4/silero-vad (MIT).

Its package ships an ONNX model that takes all frames at once, and an export with an ONNX model has a copy of it. The
package itself is never imported, since that would set torch to one thread for the whole process.
"""

import importlib.metadata
from pathlib import Path

import numpy as np

from raysearch.hearing.segments import FRAME
from raysearch.onnx_runtime import onnx_session
from raysearch.optional_dependencies import require_train_extra

_STATE_SHAPE = (1, 1, 128)
_CONTEXT = 64  # samples of the frame before
# Silero takes some tones and melodies for speech. A voice is never this pure, nor this steady.
_PURE = 0.999  # the share of a frame's power that lies in its `_PEAK_BINS` strongest bins
_PEAK_BINS = 8
_STEADY = 0.995  # the cosine between the spectra of two frames that are `_APART` frames apart
_APART = 2
_RUMBLE_BINS = 4  # an offset or a hum below 125 Hz may be far louder than the speech over it

State = tuple[np.ndarray, np.ndarray] | None


def _is_tone(frames: np.ndarray) -> np.ndarray:
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))[:, _RUMBLE_BINS:]) ** 2 + 1e-20
    shares = power / power.sum(axis=1, keepdims=True)
    is_tone = np.partition(shares, -_PEAK_BINS, axis=1)[:, -_PEAK_BINS:].sum(axis=1) >= _PURE
    is_steady = np.sqrt(shares[_APART:] * shares[:-_APART]).sum(axis=1) >= _STEADY
    is_tone[_APART:] |= is_steady
    is_tone[:-_APART] |= is_steady
    return is_tone


def shipped_detector() -> Path:
    """Return the model's file in Silero's package."""
    require_train_extra("silero_vad")
    package = importlib.metadata.distribution("silero-vad")
    return Path(str(package.locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")))


def detector_licence() -> str:
    """Return the text that must go with every copy of the model."""
    return importlib.metadata.distribution("silero-vad").read_text("licenses/LICENSE") or ""


class SpeechDetector:
    def __init__(self, model: Path | None = None) -> None:
        self._session = onnx_session(model or shipped_detector())

    def silero(self, samples: np.ndarray, state: State = None) -> tuple[np.ndarray, State]:
        """Return each frame's probability of speech, and the state to go on from. `samples` must be whole frames."""
        hidden, cell = state or (np.zeros(_STATE_SHAPE, np.float32), np.zeros(_STATE_SHAPE, np.float32))
        padded = np.pad(samples.astype(np.float32), (_CONTEXT, 0))
        frames = np.lib.stride_tricks.sliding_window_view(padded, _CONTEXT + FRAME)[::FRAME]
        speech, hidden, cell = self._session.run(None, {"input": np.ascontiguousarray(frames), "h": hidden, "c": cell})
        return speech, (hidden, cell)

    def __call__(self, frames: np.ndarray, state: State = None) -> tuple[np.ndarray, State]:
        """Return the same as `silero`, for [frames, samples] at any volume. A tone gets a probability of 0."""
        frames = frames - frames.mean()
        gain = 1 / max(float(np.abs(frames).max()), 1e-4)  # at full scale it misses the fewest whispers and shouts
        speech, state = self.silero(frames.flatten() * np.float32(gain), state)
        return np.where(_is_tone(frames), 0, speech), state
