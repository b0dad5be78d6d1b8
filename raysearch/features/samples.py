"""A clip in memory: 16 kHz mono, as float32 in [-1, 1]."""

import hashlib
import io
import wave
from collections.abc import Callable

import numpy as np

SAMPLE_RATE = 16_000
MAX_CLIP_SECONDS = 30.0  # the window of every supported encoder. A longer recording is decoded in blocks
SILENCE = 1e-4  # the peak below which a clip is silent: -80 dB, three steps of 16-bit audio
Mix = Callable[[np.ndarray], np.ndarray]  # from [samples, channels] to mono


def wav_bytes(samples: np.ndarray, rate: int = SAMPLE_RATE) -> bytes:
    """Return the samples as a 16-bit mono WAV file."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.clip(np.round(samples * 32768), -32768, 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def new_digest() -> hashlib.blake2b:
    """Return an empty hash, to compute the digest of samples that come in blocks."""
    return hashlib.blake2b(digest_size=16)


def digest(samples: np.ndarray) -> str:
    """Return a hash of the samples, which identifies a clip whatever its file is called."""
    hashed = new_digest()
    hashed.update(samples.tobytes())
    return hashed.hexdigest()
