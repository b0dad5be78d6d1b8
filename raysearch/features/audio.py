"""Decodes any audio file to 16 kHz mono, through the FFmpeg that PyAV bundles."""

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
_RUN_UP = 1.0  # seconds before a segment at which decoding starts, since a codec needs what came before


class AudioError(Exception):
    """The file holds no audio that can be decoded."""


class MissingAudio(AudioError):
    """There is no such file."""


@dataclass(frozen=True)
class Sound:
    """Decoded samples, and what had to be done to get them."""

    samples: np.ndarray
    bad_packets: int = 0  # how many packets could not be decoded
    is_rescaled: bool = False
    channels: int = 1  # how many channels were mixed into it


_fetched = functools.lru_cache(maxsize=2)(read_address)  # the segments of a long recording come one after another


@contextlib.contextmanager
def _opened(path: str | Path, is_segment: bool = False) -> Iterator[Any]:
    """Open the media. FFmpeg gets a file and no protocols, so it never takes a name or a playlist for an address."""
    fetch = _fetched if is_segment else read_address
    with (
        io.BytesIO(fetch(str(path), MAX_REMOTE_BYTES)) if is_address(path) else Path(path).open("rb") as file,
        av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore") as media,
    ):
        yield media


class _Frames:
    """The frames of the first audio stream, from a start time on. A packet that cannot be decoded is skipped."""

    def __init__(self, media: Any, start: float) -> None:
        if not media.streams.audio:
            raise AudioError("it has no audio stream")
        self._media = media
        self._stream = media.streams.audio[0]
        self._start = start
        self._origin = self._stream.start_time or 0
        self.decoded = 0  # how many frames
        self.errors: list[av.FFmpegError] = []
        self.samples_before_start = 0  # that the reader of the frames has still to drop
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
                if not self.decoded and self._start:
                    frame_time = (frame.pts - self._origin) * self._stream.time_base if self._start > _RUN_UP else 0
                    self.samples_before_start = max(round((self._start - frame_time) * frame.sample_rate), 0)
                self.decoded += 1
                frame.pts = None
                yield frame


def _resampled(frames: _Frames, limit: float, at_once: float = math.inf) -> Iterator[np.ndarray]:
    """Yield blocks [samples, channels] at 16 kHz, until there are `limit` samples.

    The channels are kept, because the resampler's own downmix is not normalised, and clips.
    """
    resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
    waiting = av.AudioFifo()  # a call of the resampler for each 20 ms would take longer than decoding does
    length = 0
    previous_format = None

    def resample(frame: av.AudioFrame | None) -> Iterator[np.ndarray]:
        nonlocal length
        for out in resampler.resample(frame):
            length += out.samples
            yield out.to_ndarray().reshape(out.samples, -1)

    def flush() -> Iterator[np.ndarray]:
        if waiting.samples:
            yield from resample(waiting.read())
        yield from resample(None)  # the resampler holds back its last samples

    for frame in frames:
        frame_format = (frame.sample_rate, frame.layout.name, frame.format.name)
        if previous_format is not None and frame_format != previous_format:  # several files were joined into this one
            yield from flush()
            resampler = av.AudioResampler(format="flt", rate=SAMPLE_RATE)
            waiting = av.AudioFifo()
        previous_format = frame_format
        waiting.write(frame)
        dropped = min(frames.samples_before_start, waiting.samples)
        if dropped:
            waiting.read(dropped)
            frames.samples_before_start -= dropped
        if waiting.samples and waiting.samples * SAMPLE_RATE // frame.sample_rate >= min(limit - length, at_once):
            yield from resample(waiting.read())
            if length >= limit:
                break
    yield from flush()


@contextlib.contextmanager
def _decoding(path: str | Path, start: float) -> Iterator[_Frames]:
    """Give the file's frames. Raises AudioError if it cannot be read, or if over a fifth of its packets are bad."""
    try:
        with _opened(path, start > 0) as media:
            frames = _Frames(media, start)
            yield frames
    except StorageError:
        raise
    except FileNotFoundError:
        raise MissingAudio("it does not exist") from None
    except (av.FFmpegError, OSError, ValueError) as error:
        raise AudioError(getattr(error, "strerror", None) or str(error)) from None
    if len(frames.errors) > frames.decoded / 4:
        raise AudioError(f"{len(frames.errors)} of its {len(frames.errors) + frames.decoded} packets cannot be decoded")


def listen(path: str | Path, max_seconds: float, start: float = 0.0, mix: Mix | int | None = None) -> Sound:
    """Decode at most `max_seconds` of a file from `start`, as float32 in [-1, 1]. The rest is never decoded.

    `mix` is the one channel to keep, counted from 0, or a function that replaces the usual scaling and downmix.
    Raises AudioError if the file cannot be decoded.
    """
    with _decoding(path, start) as frames:
        limit = round(max_seconds * SAMPLE_RATE)
        blocks = list(_resampled(frames, limit))
    if len({block.shape[1] for block in blocks}) > 1:
        blocks = [block.mean(axis=1, keepdims=True) for block in blocks]
    samples = np.concatenate(blocks)[:limit] if blocks else np.zeros((0, 1), dtype=np.float32)
    return _mono(samples, mix, len(frames.errors))


def stream(path: str | Path, max_seconds: float, start: float = 0.0, mix: Mix | int | None = None) -> Iterator[Sound]:
    """Decode as `listen` does, but some seconds at a time, so that memory does not grow with the recording."""
    left = round(min(max_seconds * SAMPLE_RATE, sys.maxsize))
    scale = 1.0
    with _decoding(path, start) as frames:
        for block in _resampled(frames, left, _BLOCK_SECONDS * SAMPLE_RATE):
            scale = max(scale, _full_scale(block))  # it never falls, or a quiet passage would be scaled up
            yield _mono(block[:left], mix, len(frames.errors), scale)
            left = max(left - len(block), 0)


def _full_scale(samples: np.ndarray) -> float:
    """Return the value that stands for full scale.

    Floats may overshoot 1 a little. Far beyond that, they are whole numbers of 16, 24 or 32 bits, stored as floats.
    """
    peak = np.abs(samples).max()
    for bits in (0, 15, 23):
        if peak <= 8 * 2**bits:
            return 2.0**bits
    return 2.0**31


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
    mono = np.clip(_downmix(samples / np.float32(scale)), -1, 1)
    return Sound(mono, bad_packets, is_rescaled=scale > 1, channels=samples.shape[1])


def _downmix(samples: np.ndarray) -> np.ndarray:
    """Return a mean in which faint channels count less, so that speech in the centre of 5.1 keeps its level."""
    power = np.square(samples).mean(axis=0)
    loudest = power.max()
    if not loudest:
        return samples[:, 0]
    weights = np.minimum(4 * power / loudest, 1)
    mixed = samples.mean(axis=1) if weights.min() == 1 else samples @ weights / weights.sum()
    # Channels in opposite phase cancel each other. The more they do, the more the loudest channel takes over.
    share = min(10 * np.square(mixed).mean() / loudest, 1)
    if share == 1:
        return mixed
    return share * mixed + (1 - share) * samples[:, power.argmax()]


def channel_count(path: str | Path) -> int:
    """Return the number of channels that the file's header states, or 1 if it cannot be read."""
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
