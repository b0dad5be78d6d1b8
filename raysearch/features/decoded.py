"""Reads the samples of a checked utterance, and verifies them against its digest.

What the data check has decoded is kept in a temporary file, so that it need not be decoded again for the encoder.
"""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, Protocol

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

    @property
    def alteration(self) -> "Alteration | None":
        """If its audio is made from another's: how."""


class Alteration(NamedTuple):
    """How to make the audio of a clip under another recording condition."""

    original: Checked
    condition: str  # a name in `features.conditions`
    voices: tuple[Checked, ...]  # that speak behind it


class _DecodedClips:
    """Samples in one temporary file, found by their digest."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = 0
        self._lock = threading.Lock()
        self._extents: dict[str, tuple[int, int]] = {}  # by digest, the size and the offset

    def put(self, digest: str, samples: np.ndarray) -> None:
        if digest in self._extents:
            return
        with self._lock:
            offset = self._size
            self._size += samples.nbytes
        if offset + samples.nbytes <= MAX_KEPT_BYTES:
            with contextlib.suppress(OSError):  # on a full disk it is decoded again
                written = os.pwrite(self._file.fileno(), samples.tobytes(), offset)
                if written == samples.nbytes:
                    self._extents[digest] = (samples.nbytes, offset)

    def find(self, digest: str) -> np.ndarray | None:
        if digest not in self._extents:
            return None
        size, offset = self._extents[digest]
        return np.frombuffer(bytearray(os.pread(self._file.fileno(), size, offset)), np.float32)


_kept: list[_DecodedClips] = []  # one for each open `decoding_once`. The last is in use


def _in_use() -> _DecodedClips | None:
    try:
        return _kept[-1]
    except IndexError:  # not tested beforehand, since another thread may close it in between
        return None


@contextlib.contextmanager
def decoding_once(folder: Path) -> Iterator[None]:
    """Within the block, keep checked clips in `folder`. Their file has no name, so it is never left behind."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
    with file:
        clips = _DecodedClips(file)
        _kept.append(clips)
        try:
            yield
        finally:
            _kept.remove(clips)


def keep(name: str, samples: np.ndarray) -> None:
    """Keep the samples under their digest, `name`. Outside `decoding_once`, this does nothing."""
    clips = _in_use()
    if clips is not None:
        clips.put(name, samples)


def read_clip(utterance: Checked) -> np.ndarray:
    """Return the samples that were checked when the run began. A window is cut from its recording here.

    Raises ClipUnavailable if the audio is missing or has changed.
    """
    clips = _in_use()
    samples = clips.find(utterance.digest) if clips else None
    if samples is not None:
        return samples
    if utterance.alteration:
        from raysearch.features.conditions import under_condition  # SciPy's filters are slow to import

        original, condition, voices = utterance.alteration
        return under_condition(condition, read_clip(original), list(map(read_clip, voices)), utterance.digest)
    if utterance.cut_from is None:
        return np.concatenate(list(_checked_blocks(utterance)))
    recording, first = utterance.cut_from
    length = round(utterance.seconds * SAMPLE_RATE)
    return _last_recording.samples(recording)[first : first + length].copy()


def block_reader(recording: Checked) -> Callable[[], Iterable[np.ndarray]]:
    """A function that gives the checked samples from their start. A long recording is held whole only to alter it."""
    if recording.seconds > MAX_CLIP_SECONDS and not recording.alteration:
        return lambda: _checked_blocks(recording)
    samples = read_clip(recording)
    return lambda: [samples]


def _checked_blocks(recording: Checked) -> Iterator[np.ndarray]:
    """Yield the recording's samples in blocks. After the last one, raise if they are not those that were checked."""
    from raysearch.features import audio  # the GPU checks use the cache on machines without PyAV

    arguments = (recording.audio, recording.seconds, recording.start, recording.mix)
    hashed = new_digest()
    try:
        is_long = recording.seconds > MAX_CLIP_SECONDS
        sounds = audio.stream(*arguments) if is_long else [audio.listen(*arguments)]
        for sound in sounds:
            hashed.update(sound.samples.tobytes())
            yield sound.samples
    except audio.AudioError as error:
        message = f"{recording.audio} can no longer be read: {error}."
        if isinstance(error, audio.MissingAudio):
            message += " If the corpus has moved, give its folder with --root."
        raise ClipUnavailable(message) from None
    if hashed.hexdigest() != recording.digest:
        raise ClipUnavailable(f"{recording.audio} has changed since the run began. Restore it, or start a new run.")


class _LastRecording:
    """A window is cut from its recording as decoded from the start, since seeking would give other samples.

    The windows of one recording are mostly read in a row, so the last recording stays in memory.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # an altered recording reads its original
        self._digest = ""
        self._samples = np.zeros(0, dtype=np.float32)

    def samples(self, recording: Checked) -> np.ndarray:
        with self._lock:
            if recording.digest != self._digest:
                self._samples = read_clip(recording)
                self._digest = recording.digest
            return self._samples


_last_recording = _LastRecording()
