"""What `predict` is given, as files: paths, folders, bytes, open files, and arrays with their rate."""

import io
import numbers
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.io import wavfile

from raysearch.atomic_files import writing_to
from raysearch.errors import UserError
from raysearch.features.audio import EXTENSIONS
from raysearch.remote import is_address

_MOST_CHANNELS = 8
_Bytes = bytes | bytearray | memoryview


def _files_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix.lower() in EXTENSIONS and path.is_file())
    if not (shown := sorted(p for p in found if not any(part[0] == "." for part in p.relative_to(folder).parts))):
        raise UserError(f"{folder} holds no audio file. Their names end in {', '.join(EXTENSIONS)}.")
    return shown


def _samples(array: Any, rate: Any) -> tuple[int, np.ndarray]:
    if not isinstance(rate, numbers.Real) or not 1000 <= float(rate) <= 768_000:
        raise UserError(f"An array needs its sampling rate, and got {rate!r}. Give it as in rate=16000.")
    samples = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    if samples.ndim == 2:
        samples = samples.T if len(samples) < samples.shape[1] else samples
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2) or samples[:1].size > _MOST_CHANNELS:
        raise UserError(
            f"An array of {samples.dtype} with the shape {samples.shape} is not one clip. Give several in a list."
        )
    return int(float(rate)), samples if samples.dtype in (np.uint8, np.int16, np.int32) else samples.astype(np.float32)


def _clips(audio: Any, rate: int | None) -> Iterator[str | Path | IO[bytes] | tuple[int, np.ndarray]]:
    if isinstance(audio, str | Path):
        yield from _files_in(folder) if (folder := Path(audio).expanduser()).is_dir() and str(audio) else [audio]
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
    elif _is_array(items := audio if hasattr(audio, "dtype") else list(audio)):
        yield _samples(items, rate)
    else:
        yield from (clip for item in items for clip in _clips(item, rate))


def _is_array(items: Any) -> bool:
    """And not a list, or a column, of clips."""
    first = next(iter(items), None)
    is_clip = isinstance(first, str | Path | Mapping | _Bytes)
    is_numeric = not isinstance(items, list) and not is_clip and items.dtype != object
    return is_numeric or isinstance(first, numbers.Number)


def _copy(file: IO[bytes], path: Path) -> None:
    """From where the file stands; or from its start, if it has just been written or read to its end."""
    if getattr(file, "closed", False) or not isinstance(file.read(0), bytes):
        raise UserError(f"{file!r} does not give bytes. Give a file that is open in the mode 'rb'.")
    with writing_to(path), path.open("wb") as copy:
        shutil.copyfileobj(file, copy)
        if not copy.tell() and getattr(file, "seekable", bool)():
            file.seek(0)
            shutil.copyfileobj(file, copy)


def audio_files(audio: Any, rate: int | None, scratch: Path) -> list[tuple[str, str]]:
    """Each clip's name and place. What is in memory is written to `scratch`, so it is decoded as files are."""
    files = []
    for number, clip in enumerate(_clips(audio, rate)):
        if isinstance(clip, tuple):
            wavfile.write(path := scratch / f"{number}.wav", *clip)
            files.append((f"array {number}", str(path)))
        elif isinstance(clip, str | Path):
            files.append((str(clip), str(clip) if is_address(clip) else str(Path(clip).expanduser().absolute())))
        else:
            _copy(clip, path := scratch / str(number))
            name = getattr(clip, "name", None)
            files.append((name if isinstance(name, str) else f"bytes {number}", str(path)))
    return files
