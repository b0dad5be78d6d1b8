"""A clip in memory: 16 kHz mono, as float32 in [-1, 1]."""

import hashlib
import io
import wave
from collections.abc import Callable

import numpy as np

SAMPLE_RATE = 16_000
Mix = Callable[[np.ndarray], np.ndarray]  # from [samples, channels] to mono


def wav_bytes(samples: np.ndarray, rate: int = SAMPLE_RATE) -> bytes:
    """16-bit mono."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.clip(np.round(samples * 32768), -32768, 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def digest(samples: np.ndarray) -> str:
    """Names a clip by what it sounds like, whatever its file is called."""
    return hashlib.blake2b(np.ascontiguousarray(samples).tobytes(), digest_size=16).hexdigest()
