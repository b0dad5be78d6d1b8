"""A checked clip's samples. What the check has decoded waits in a temporary file for the encoder."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Protocol

import numpy as np

from raysearch.errors import UserError
from raysearch.features.samples import Mix, digest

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


class _Kept:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._size, self._lock = file, 0, threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}  # by digest, the size and the offset

    def put(self, name: str, samples: np.ndarray) -> None:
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
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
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
    from raysearch.features import audio  # the GPU checks use the cache on machines without PyAV

    for kept in _kept[-1:]:
        if (found := kept.find(utterance.digest)) is not None:
            return found
    try:
        samples = audio.listen(utterance.audio, utterance.seconds, utterance.start, utterance.mix).samples
    except audio.AudioError as error:
        remedy = " If the corpus has moved, give its folder with --root." * isinstance(error, audio.MissingAudio)
        raise ClipUnavailable(f"{utterance.audio} can no longer be read: {error}.{remedy}") from None
    if digest(samples) == utterance.digest:
        return samples
    raise ClipUnavailable(f"{utterance.audio} has changed since the run began. Restore it, or start a new run.")
