"""Any audio file as 16 kHz mono, through the FFmpeg that PyAV bundles."""

import contextlib
import functools
import io
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from raysearch.errors import StorageError
from raysearch.features.samples import SAMPLE_RATE, Mix
from raysearch.remote import is_address, read_address

MAX_REMOTE_BYTES = 2**30  # a file in an object store is fetched whole
EXTENSIONS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".mp4", ".webm", ".sph", ".nist")
_BLOCK_SECONDS = 10
_RUN_UP = 1.0  # seconds before a stretch at which decoding starts, since a codec needs what came before


class AudioError(Exception):
    """The file holds no audio that can be decoded."""


class MissingAudio(AudioError):
    """There is no such file."""


@dataclass(frozen=True)
class Sound:
    samples: np.ndarray
    bad_packets: int = 0  # that were passed over
    is_rescaled: bool = False
    channels: int = 1  # that were mixed into it


_fetched = functools.lru_cache(maxsize=2)(read_address)  # the segments of a long recording come one after another


@contextlib.contextmanager
def _opened(path: str | Path, is_segment: bool = False) -> Iterator[Any]:
    """An open file and no protocols, so that neither a name nor a playlist is ever taken for an address."""
    fetch = _fetched if is_segment else read_address
    with (
        io.BytesIO(fetch(str(path), MAX_REMOTE_BYTES)) if is_address(path) else Path(path).open("rb") as file,
        av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore") as media,
    ):
        yield media


class _Frames:
    """A stream's frames from a time on. A packet that cannot be decoded is passed over."""

    def __init__(self, media: Any, start: float) -> None:
        if not media.streams.audio:
            raise AudioError("it has no audio stream")
        self._media, self._stream, self._start = media, media.streams.audio[0], start
        self._origin = self._stream.start_time or 0
        self.good, self.errors, self.early = 0, list[av.FFmpegError](), 0
        if start > _RUN_UP:
            media.seek(self._origin + int((start - _RUN_UP) / self._stream.time_base), stream=self._stream)

    def __iter__(self) -> Iterator[av.AudioFrame]:
        for packet in self._media.demux(self._stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError as error:
                self.errors.append(error)
                continue
            for frame in frames:
                if not self.good and self._start:  # `early` is the samples that come before the start
                    at = (frame.pts - self._origin) * self._stream.time_base if self._start > _RUN_UP else 0
                    self.early = max(round((self._start - at) * frame.sample_rate), 0)
                self.good, frame.pts = self.good + 1, None
                yield frame


def _resampled(frames: _Frames, limit: float, at_once: float = math.inf) -> Iterator[np.ndarray]:
    """[samples, channels] each, until there are `limit`. The resampler's own downmix is not normalised, and clips."""
    resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
    waiting = av.AudioFifo()  # a call of the resampler for each 20 ms would take longer than decoding does
    length, kind = 0, None

    def through(frame: av.AudioFrame | None) -> Iterator[np.ndarray]:
        nonlocal length
        for out in resampler.resample(frame):
            length += out.samples
            yield out.to_ndarray().reshape(out.samples, -1)

    def flush() -> Iterator[np.ndarray]:
        if waiting.samples:
            yield from through(waiting.read())
        yield from through(None)  # the resampler holds back its last samples

    for frame in frames:
        if (own := (frame.sample_rate, frame.layout.name, frame.format.name)) != (kind or own):  # files were joined
            yield from flush()
            resampler, waiting = av.AudioResampler(format="flt", rate=SAMPLE_RATE), av.AudioFifo()
        kind = own
        waiting.write(frame)
        if dropped := min(frames.early, waiting.samples):
            waiting.read(dropped)
            frames.early -= dropped
        if waiting.samples and waiting.samples * SAMPLE_RATE // frame.sample_rate >= min(limit - length, at_once):
            yield from through(waiting.read())
            if length >= limit:
                break
    yield from flush()


@contextlib.contextmanager
def _decoding(path: str | Path, start: float) -> Iterator[_Frames]:
    try:
        with _opened(path, start > 0) as media:
            yield (frames := _Frames(media, start))
    except StorageError:
        raise
    except FileNotFoundError:
        raise MissingAudio("it does not exist") from None
    except (av.FFmpegError, OSError, ValueError) as error:
        raise AudioError(getattr(error, "strerror", None) or str(error)) from None
    if len(frames.errors) > frames.good / 4:
        raise AudioError(f"{len(frames.errors)} of its {len(frames.errors) + frames.good} packets cannot be decoded")


def listen(path: str | Path, max_seconds: float, start: float = 0.0, mix: Mix | int | None = None) -> Sound:
    """At most `max_seconds` of a file from `start`, as float32 in [-1, 1]. The rest is never decoded.

    `mix` is the one channel to hear, from 0, or a function in the place of the usual scaling and downmix.
    """
    with _decoding(path, start) as frames:
        blocks = list(_resampled(frames, limit := round(max_seconds * SAMPLE_RATE)))
    if len({block.shape[1] for block in blocks}) > 1:
        blocks = [block.mean(axis=1, keepdims=True) for block in blocks]
    samples = np.concatenate(blocks)[:limit] if blocks else np.zeros((0, 1), dtype=np.float32)
    return _mono(samples, mix, len(frames.errors))


def stream(path: str | Path, max_seconds: float, start: float = 0.0, mix: Mix | int | None = None) -> Iterator[Sound]:
    """As `listen`, some seconds at a time, so that memory does not grow with the recording."""
    left, scale = round(min(max_seconds * SAMPLE_RATE, sys.maxsize)), 1.0
    with _decoding(path, start) as frames:
        for block in _resampled(frames, left, _BLOCK_SECONDS * SAMPLE_RATE):
            scale = max(scale, _full_scale(block))  # or a quiet passage would get another than the rest
            yield _mono(block[:left], mix, len(frames.errors), scale)
            left = max(left - len(block), 0)


def _full_scale(samples: np.ndarray) -> float:
    """Floats may overshoot 1 a little. Far beyond that they are whole numbers of 16, 24 or 32 bits, as floats."""
    peak = np.abs(samples).max()
    return next((2.0**bits for bits in (0, 15, 23) if peak <= 8 * 2**bits), 2.0**31)


def _mono(samples: np.ndarray, mix: Mix | int | None, bad_packets: int, scale: float | None = None) -> Sound:
    if not np.isfinite(samples).all():
        raise AudioError("it holds samples that are not finite")
    if not len(samples):
        return Sound(samples[:, 0])
    if isinstance(mix, int):
        if mix >= samples.shape[1]:
            raise AudioError(f"it has {samples.shape[1]} channel(s), and so no channel {mix}, counted from 0")
        samples = samples[:, mix : mix + 1]
    elif mix:
        return Sound(np.clip(mix(samples), -1, 1))
    scale = scale or _full_scale(samples)
    return Sound(np.clip(_downmix(samples / np.float32(scale)), -1, 1), bad_packets, scale > 1, samples.shape[1])


def _downmix(samples: np.ndarray) -> np.ndarray:
    """A mean in which faint channels count less, so that speech in the centre of 5.1 keeps its level."""
    power = np.square(samples).mean(axis=0)
    if not (most := power.max()):
        return samples[:, 0]
    weights = np.minimum(4 * power / most, 1)
    mixed = samples.mean(axis=1) if weights.min() == 1 else samples @ weights / weights.sum()
    share = min(
        10 * np.square(mixed).mean() / most, 1
    )  # channels in opposite phase cancel; then the loudest takes over
    return mixed if share == 1 else share * mixed + (1 - share) * samples[:, power.argmax()]


def channel_count(path: str | Path) -> int:
    """As the file's header states it. A file that cannot be read has 1."""
    try:
        with _opened(path) as media:
            return max(int(media.streams.audio[0].channels), 1)
    except (av.FFmpegError, IndexError, OSError, ValueError):
        return 1


def duration(path: str | Path) -> float | None:
    """The length that the file's header states, in seconds."""
    try:
        with _opened(path) as media:
            return None if media.duration is None else media.duration / av.time_base
    except (av.FFmpegError, OSError):
        return None
