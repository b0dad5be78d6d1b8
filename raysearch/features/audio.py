"""Decodes any audio file to 16 kHz mono, through the FFmpeg that PyAV bundles."""

import contextlib
import functools
import io
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from raysearch.errors import StorageError
from raysearch.features.samples import SAMPLE_RATE, Mix
from raysearch.remote import is_address, read_address

MAX_REMOTE_BYTES = 2**30  # a file in an object store is fetched whole
EXTENSIONS = (
    *(".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".mp4", ".webm", ".sph", ".nist"),
    *(".aac", ".aiff", ".aif", ".au", ".caf", ".amr", ".wma", ".oga", ".mka", ".mov", ".mkv", ".3gp"),
)
_BLOCK_SECONDS = 10
_RUN_UP = 1.0  # seconds before a segment at which decoding starts, since a codec needs what came before
# Containers that store when each packet is played, so that a pause may have no packets. In others, time is counted.
_TIMED = {"matroska", "mov", "ogg", "mpegts", "flv", "nut"}
# Containers in which a seek is exact, as it is in plain samples. Others go by a byte rate, which may be wrong.
_SEEKABLE = {"matroska", "mov", "ogg", "flac", "mp3"}
_LEAST_PAUSE = 0.03  # seconds. A smaller step in the timestamps is their rounding
_START_ROUNDING = 0.01  # seconds by which the start that a file states may differ from that of its first frame
_MOST_PAUSED = 6 * 3600  # seconds in all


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
    tracks: int = 1  # how many audio tracks the file has. Their channels are numbered one after another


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


def _tracks_of(media: Any) -> list[Any]:
    """Return the audio streams that FFmpeg has a decoder for."""
    return [stream for stream in media.streams.audio if stream.codec_context is not None]


def _first_frame_time(path: str | Path) -> Fraction | None:
    """Return when the first frame is played. For Opus in Matroska, the stated start can be later than that."""
    with _opened(path, is_segment=True) as media, contextlib.suppress(av.InvalidDataError):
        frame = next(media.decode(*_tracks_of(media)), None) if _tracks_of(media) else None
        if frame is not None and frame.pts is not None:
            return Fraction(frame.pts * frame.time_base)
    return None


class _Frames:
    """The frames of one audio track, from a start time on. A packet that cannot be decoded is skipped.

    Where the timestamps show a pause that has no packets, silent frames fill it.
    """

    def __init__(self, media: Any, start: float, track: int, first_frame_time: Fraction | None) -> None:
        tracks = _tracks_of(media)
        if not tracks:
            raise AudioError("it has no audio stream")
        self._media = media
        self._stream = tracks[track]
        self._start = start
        first_time = min((stream.start_time or 0) * stream.time_base for stream in tracks)
        if first_frame_time is not None and abs(first_frame_time - first_time) > _START_ROUNDING:
            first_time = first_frame_time
        self._origin = round(first_time / self._stream.time_base)
        container = media.format.name.partition(",")[0]
        self._is_timed = container in _TIMED
        self._has_sought = start > _RUN_UP and (container in _SEEKABLE or self._stream.codec.name.startswith("pcm_"))
        self.tracks = len(tracks)
        self.channels = self._stream.channels
        self.decoded = 0  # how many frames
        self.errors: list[av.FFmpegError] = []
        self.samples_before_start = 0  # that the reader of the frames has still to drop
        if self._has_sought:
            media.seek(self._origin + int((start - _RUN_UP) / self._stream.time_base), stream=self._stream)

    def _decoded_frames(self) -> Iterator[av.AudioFrame]:
        for packet in self._media.demux(self._stream):
            try:
                yield from packet.decode()
            except av.InvalidDataError as error:
                self.errors.append(error)

    def __iter__(self) -> Iterator[av.AudioFrame]:
        position = 0.0  # of the next sample, in seconds
        paused = 0.0
        for frame in self._decoded_frames():
            stated = position if frame.pts is None else float((frame.pts - self._origin) * self._stream.time_base)
            if not self.decoded:
                position = min(stated, self._start) if self._has_sought else 0.0
                self.samples_before_start = round((self._start - position) * frame.sample_rate)
            self.decoded += 1
            duration = frame.samples / frame.sample_rate
            # Some codecs' timestamps run ahead by a part of a frame.
            if self._is_timed and stated - position > max(_LEAST_PAUSE, duration):
                paused += stated - position
                if paused > _MOST_PAUSED:
                    raise AudioError(f"its timestamps leave over {_MOST_PAUSED // 3600} hours without audio")
                yield from _silence(frame, round((stated - position) * frame.sample_rate))
                position = stated
            position += duration
            frame.pts = None
            yield frame


def _silence(like: av.AudioFrame, samples: int) -> Iterator[av.AudioFrame]:
    """Yield silent frames in the format of another, of at most a second each."""
    for first in range(0, samples, like.sample_rate):
        frame = av.AudioFrame(format=like.format, layout=like.layout, samples=min(samples - first, like.sample_rate))
        frame.sample_rate = like.sample_rate
        frame.time_base = like.time_base
        for plane in frame.planes:
            plane.update((b"\x80" if like.format.name.startswith("u8") else b"\0") * plane.buffer_size)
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
def _decoding(path: str | Path, start: float, track: int = 0) -> Iterator[_Frames]:
    """Give the file's frames. Raises AudioError if it cannot be read, or if over a fifth of its packets are bad."""
    try:
        with _opened(path, start > 0) as media:
            frames = _Frames(media, start, track, _first_frame_time(path) if "matroska" in media.format.name else None)
            yield frames
    except StorageError:
        raise
    except FileNotFoundError:
        raise MissingAudio("it does not exist") from None
    except (av.FFmpegError, OSError, ValueError) as error:
        raise AudioError(getattr(error, "strerror", None) or str(error)) from None
    if len(frames.errors) > frames.decoded / 4:
        raise AudioError(f"{len(frames.errors)} of its {len(frames.errors) + frames.decoded} packets cannot be decoded")


def _blocks(path: str | Path, start: float, limit: float, at_once: float) -> Iterator[Sound]:
    """Yield blocks whose samples are [samples, channels], with the channels of all tracks side by side."""
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(_decoding(path, start))
        tracks = [first, *(stack.enter_context(_decoding(path, start, track)) for track in range(1, first.tracks))]
        blocks = [_resampled(frames, limit, at_once) for frames in tracks]
        for block in blocks[0] if len(tracks) == 1 else _side_by_side(blocks, [frames.channels for frames in tracks]):
            yield Sound(block, sum(len(frames.errors) for frames in tracks), tracks=len(tracks))


def _side_by_side(tracks: list[Iterator[np.ndarray]], channels: list[int]) -> Iterator[np.ndarray]:
    """Join the channels of several tracks, whose blocks differ in length. A track that has ended is silent."""
    held = [np.zeros((0, count), dtype=np.float32) for count in channels]
    while True:
        held = [block if len(block) else next(track, block) for block, track in zip(held, tracks, strict=True)]
        length = min((len(block) for block in held if len(block)), default=0)
        if not length:
            return
        yield np.hstack([np.pad(block[:length], ((0, max(length - len(block), 0)), (0, 0))) for block in held])
        held = [block[length:] for block in held]


def listen(path: str | Path, max_seconds: float, start: float = 0.0, mix: Mix | int | None = None) -> Sound:
    """Decode at most `max_seconds` of a file from `start`, as float32 in [-1, 1]. The rest is never decoded.

    `mix` is the one channel to keep, counted from 0, or a function that replaces the usual scaling and downmix.
    Raises AudioError if the file cannot be decoded.
    """
    limit = round(max_seconds * SAMPLE_RATE)
    sounds = list(_blocks(path, start, limit, math.inf))
    if not sounds:
        return Sound(np.zeros(0, dtype=np.float32))
    blocks = [sound.samples for sound in sounds]
    if len({block.shape[1] for block in blocks}) > 1:
        blocks = [block.mean(axis=1, keepdims=True) for block in blocks]
    return _mono(replace(sounds[-1], samples=np.concatenate(blocks)[:limit]), mix)


def stream(path: str | Path, max_seconds: float, start: float = 0.0, mix: Mix | int | None = None) -> Iterator[Sound]:
    """Decode as `listen` does, but some seconds at a time, so that memory does not grow with the recording."""
    left = round(min(max_seconds * SAMPLE_RATE, sys.maxsize))
    scale = 1.0
    for block in _blocks(path, start, left, _BLOCK_SECONDS * SAMPLE_RATE):
        scale = max(scale, _full_scale(block.samples))  # it never falls, or a quiet passage would be scaled up
        yield _mono(replace(block, samples=block.samples[:left]), mix, scale)
        left = max(left - len(block.samples), 0)


def _full_scale(samples: np.ndarray) -> float:
    """Return the value that stands for full scale.

    Floats may overshoot 1 a little. Far beyond that, they are whole numbers of 16, 24 or 32 bits, stored as floats.
    """
    peak = np.abs(samples).max()
    for bits in (0, 15, 23):
        if peak <= 8 * 2**bits:
            return 2.0**bits
    return 2.0**31


def _mono(block: Sound, mix: Mix | int | None, scale: float | None = None) -> Sound:
    samples = block.samples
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
    return replace(block, samples=mono, is_rescaled=scale > 1, channels=samples.shape[1])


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
    """Return the number of channels that the file's header states for all its tracks, or 0 if it holds no audio."""
    try:
        with _opened(path) as media:
            return sum(max(track.channels, 1) for track in _tracks_of(media))
    except (av.FFmpegError, OSError, ValueError):
        return 0


def duration(path: str | Path) -> float | None:
    """The length that the file's header states, in seconds."""
    try:
        with _opened(path) as media:
            return None if media.duration is None else media.duration / av.time_base
    except (av.FFmpegError, OSError):
        return None
