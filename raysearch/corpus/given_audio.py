"""Turns what `predict` is given into files: paths, folders, bytes, open files, and arrays with their rate."""

import io
import logging
import numbers
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from raysearch.atomic_files import writing_to
from raysearch.corpus.unused import unused_files
from raysearch.errors import UserError
from raysearch.features.audio import EXTENSIONS, channel_count
from raysearch.remote import is_address

_MOST_CHANNELS = 8
_Bytes = bytes | bytearray | memoryview


def _files_in(folder: Path) -> list[Path]:
    """Return the audio files in a folder, known by their names or their content, and say which others there are."""
    files: list[Path] = []
    others: list[Path] = []
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.is_file() and not is_hidden:
            is_audio = path.suffix.lower() in EXTENSIONS or channel_count(path)
            (files if is_audio else others).append(path)
    if not files:
        raise UserError(f"{folder} holds no audio file.")
    if others:
        logging.getLogger(__name__).warning(f"Note: {unused_files(folder, others, 'are no audio').message}")
    return files


def _samples(array: Any, rate: Any) -> tuple[int, np.ndarray]:
    """Return the rate and the samples of one clip, in a shape and a type that a WAV file can hold."""
    if not isinstance(rate, numbers.Real) or not 1000 <= float(rate) <= 768_000:
        raise UserError(f"An array needs its sampling rate, and got {rate!r}. Give it as in rate=16000.")
    samples = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    shape = samples.shape
    if samples.ndim == 2 and len(samples) < samples.shape[1]:  # the channels come first
        samples = samples.T
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2) or samples[:1].size > _MOST_CHANNELS:
        raise UserError(f"An array of {samples.dtype} with the shape {shape} is not one clip. Give several in a list.")
    if samples.dtype not in (np.uint8, np.int16, np.int32):
        samples = samples.astype(np.float32)
    return int(float(rate)), samples


def _clips(audio: Any, rate: int | None) -> Iterator[str | Path | IO[bytes] | tuple[int, np.ndarray]]:
    """Yield each clip as a path, an open file, or a rate with samples."""
    if isinstance(audio, str | Path):
        path = Path(audio).expanduser()
        if path.is_dir() and str(audio):  # an empty text would name the current folder
            yield from _files_in(path)
        else:
            yield audio
    elif isinstance(audio, _Bytes):
        yield io.BytesIO(audio)
    elif hasattr(audio, "read"):
        yield audio
    elif isinstance(audio, Mapping) and not audio.keys() & {"array", "raw"} and audio.keys() & {"bytes", "path"}:
        yield from _clips(audio.get("bytes") or audio.get("path"), rate)  # a dataset's audio, not decoded
    elif isinstance(audio, Mapping):  # as in Hugging Face's datasets and pipelines
        yield _samples(audio.get("array", audio.get("raw")), audio.get("sampling_rate", rate))
    elif isinstance(audio, tuple) and len(audio) == 2 and np.ndim(audio[0]) and isinstance(audio[1], numbers.Real):
        yield _samples(*audio)
    elif not np.iterable(audio):
        raise UserError(f"Got {audio!r}. Give a path, a folder, a file's bytes, an array, or a list of these.")
    else:
        items = audio if hasattr(audio, "dtype") else list(audio)
        if _is_array(items):
            yield _samples(items, rate)
        else:
            for item in items:
                yield from _clips(item, rate)


def _is_array(items: Any) -> bool:
    """Return whether the items are the samples of one clip, and not a list or a column of clips."""
    first = next(iter(items), None)
    is_clip = isinstance(first, str | Path | Mapping | _Bytes)
    is_numeric = not isinstance(items, list) and not is_clip and items.dtype != object
    return is_numeric or isinstance(first, numbers.Number)


def _copy(file: IO[bytes], path: Path) -> None:
    """Copy an open file from its current position, or from its start if it has been written or read to its end."""
    if getattr(file, "closed", False) or not isinstance(file.read(0), bytes):
        raise UserError(f"{file!r} does not give bytes. Give a file that is open in the mode 'rb'.")
    with writing_to(path), path.open("wb") as copy:
        shutil.copyfileobj(file, copy)
        if not copy.tell() and hasattr(file, "seekable") and file.seekable():
            file.seek(0)
            shutil.copyfileobj(file, copy)


def audio_files(audio: Any, rate: int | None, scratch: Path) -> list[tuple[str, str]]:
    """Return each clip's name and path. What is in memory is written to `scratch`, to be decoded as files are."""
    files = []
    for number, clip in enumerate(_clips(audio, rate)):
        if isinstance(clip, tuple):
            from scipy.io import wavfile  # it is slow to import, and a file does not need it

            path = scratch / f"{number}.wav"
            wavfile.write(path, *clip)
            files.append((f"array {number}", str(path)))
        elif isinstance(clip, str | Path):
            location = clip if is_address(clip) else Path(clip).expanduser().absolute()
            files.append((str(clip), str(location)))
        else:
            path = scratch / str(number)
            _copy(clip, path)
            name = getattr(clip, "name", None)
            files.append((name if isinstance(name, str) else f"bytes {number}", str(path)))
    return files
