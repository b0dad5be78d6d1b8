"""Any audio file as 16 kHz mono, through the FFmpeg that PyAV bundles."""

import hashlib
import io
import wave
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from raysearch.errors import StorageError
from raysearch.remote import is_address, read_address

SAMPLE_RATE = 16_000
MAX_REMOTE_BYTES = 2**30  # a file in an object store is fetched whole
EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".mp4")


class AudioError(Exception):
    """The file holds no audio that can be decoded."""


class MissingAudio(AudioError):
    """There is no such file."""


def _opened(path: str | Path) -> BinaryIO:
    return io.BytesIO(read_address(str(path), MAX_REMOTE_BYTES)) if is_address(path) else Path(path).open("rb")


def decode(path: str | Path, max_seconds: float) -> np.ndarray:
    """At most the first `max_seconds` of a file, as float32 in [-1, 1]. The rest is never decoded."""
    limit = round(max_seconds * SAMPLE_RATE)
    # The channels are kept through the resampler, whose own downmix is not normalised and clips.
    resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
    waiting = av.AudioFifo()  # a call of the resampler for each 20 ms would take longer than decoding does
    blocks: list[np.ndarray] = []
    length = 0

    def keep(frame: av.AudioFrame | None) -> int:
        new = [out.to_ndarray().reshape(out.samples, -1) for out in resampler.resample(frame)]
        blocks.extend(new)
        return sum(map(len, new))

    try:
        # An open file and no protocols, so that neither a name nor a playlist is ever taken for an address.
        with (
            _opened(path) as file,
            av.open(file, "r", options={"protocol_whitelist": "none"}) as media,
        ):
            if not media.streams.audio:
                raise AudioError("it has no audio stream")
            for frame in media.decode(media.streams.audio[0]):
                frame.pts = None
                waiting.write(frame)
                if length + waiting.samples * SAMPLE_RATE // frame.sample_rate >= limit:
                    length += keep(waiting.read())
                    if length >= limit:
                        break
            if waiting.samples:
                keep(waiting.read())
            keep(None)  # the resampler holds back its last samples until it is flushed
    except StorageError:
        raise
    except FileNotFoundError:
        raise MissingAudio("it does not exist") from None
    except (av.FFmpegError, OSError, ValueError) as error:
        raise AudioError(getattr(error, "strerror", None) or str(error)) from None
    if not blocks:
        return np.zeros(0, dtype=np.float32)
    samples = np.concatenate(blocks)[:limit]
    if not np.isfinite(samples).all():
        raise AudioError("it holds samples that are not finite")
    return np.clip(_downmix(samples), -1, 1)


def _downmix(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels that carry sound, so that speech in the centre of 5.1 keeps its level."""
    power = np.square(samples).mean(axis=0)
    active = samples[:, power >= power.max() / 100]
    mixed = active.mean(axis=1)
    # Channels in opposite phase cancel; then the loudest one is the clip.
    return mixed if np.square(mixed).mean() >= power.max() / 100 else samples[:, power.argmax()]


def duration(path: str | Path) -> float | None:
    """The length that the file's header states, in seconds."""
    try:
        with _opened(path) as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as media:
            return None if media.duration is None else media.duration / av.time_base
    except (av.FFmpegError, OSError):
        return None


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
