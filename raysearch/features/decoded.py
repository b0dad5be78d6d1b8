"""A checked clip's samples. What the check has decoded waits in a temporary file for the encoder."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from raysearch.atomic_files import writing_to
from raysearch.errors import UserError
from raysearch.features.samples import MAX_CLIP_SECONDS, SAMPLE_RATE, Mix, new_digest

MAX_KEPT_BYTES = 4 * 2**30  # 18 hours of audio. Clips beyond that are decoded again


class ClipUnavailable(UserError):
    """This machine lacks a clip of the run, or has lost its features. Another node may have them."""


class Checked(Protocol):
    """An utterance, as far as its audio goes."""

    audio: str
    start: float
    seconds: float
    digest: str
    mix: Mix | int | None

    @property
    def cut_from(self) -> "tuple[Checked, int] | None":
        """If it is a window: its recording, and its first sample there."""


class _Kept:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self._lock = file, 0, threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}  # by digest, the size and the offset

    def put(self, name: str, samples: np.ndarray) -> None:
        if name in self._places:
            return
        with self._lock:
            offset, self._size = self._size, self._size + samples.nbytes
        if offset + samples.nbytes <= MAX_KEPT_BYTES:
            with contextlib.suppress(OSError):  # on a full disk it is decoded again
                if os.pwrite(self._file.fileno(), samples.tobytes(), offset) == samples.nbytes:
                    self._places[name] = samples.nbytes, offset

    def find(self, name: str) -> np.ndarray | None:
        place = self._places.get(name)
        return place and np.frombuffer(bytearray(os.pread(self._file.fileno(), *place)), np.float32)


_kept: list[_Kept] = []


@contextlib.contextmanager
def decoding_once(folder: Path) -> Iterator[None]:
    """Meanwhile, checked clips are kept in `folder`, in a file that has no name and so is never left behind."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with file:
        _kept.append(own := _Kept(file))
        try:
            yield
        finally:
            _kept.remove(own)


def keep(name: str, samples: np.ndarray) -> None:
    """`name` is their digest."""
    for kept in _kept[-1:]:
        kept.put(name, samples)


def read_clip(utterance: Checked) -> np.ndarray:
    """The samples that were checked when the run began."""
    for kept in _kept[-1:]:
        if (found := kept.find(utterance.digest)) is not None:
            return found
    if utterance.cut_from is None:
        return np.concatenate(list(_checked_blocks(utterance)))
    recording, first = utterance.cut_from
    return _last_recording.samples(recording)[first : first + round(utterance.seconds * SAMPLE_RATE)].copy()


def block_reader(recording: Checked) -> Callable[[], Iterable[np.ndarray]]:
    """A function that gives the checked samples from their start. A long recording is never held whole."""
    if recording.seconds > MAX_CLIP_SECONDS:
        return lambda: _checked_blocks(recording)
    samples = read_clip(recording)
    return lambda: [samples]


def _checked_blocks(recording: Checked) -> Iterator[np.ndarray]:
    """After the last block, it raises if they were not the checked ones."""
    from raysearch.features import audio  # the GPU checks use the cache on machines without PyAV

    place = (recording.audio, recording.seconds, recording.start, recording.mix)
    hashed = new_digest()
    try:
        for sound in audio.stream(*place) if recording.seconds > MAX_CLIP_SECONDS else [audio.listen(*place)]:
            hashed.update(sound.samples.tobytes())
            yield sound.samples
    except audio.AudioError as error:
        remedy = " If the corpus has moved, give its folder with --root." * isinstance(error, audio.MissingAudio)
        raise ClipUnavailable(f"{recording.audio} can no longer be read: {error}.{remedy}") from None
    if hashed.hexdigest() != recording.digest:
        raise ClipUnavailable(f"{recording.audio} has changed since the run began. Restore it, or start a new run.")


class _LastRecording:
    """A window is cut from its recording as decoded from the start, since seeking would give other samples.

    The windows of one recording are mostly read in a row, so the last recording stays in memory.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._digest = ""
        self._samples = np.zeros(0, dtype=np.float32)

    def samples(self, recording: Checked) -> np.ndarray:
        with self._lock:
            if recording.digest != self._digest:
                self._samples = read_clip(recording)
                self._digest = recording.digest
            return self._samples


_last_recording = _LastRecording()
