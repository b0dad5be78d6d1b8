"""Recognises incomplete files: pointers of version control, and audio that ends before its header says."""

import struct
from pathlib import Path

_LFS = "a Git LFS pointer: fetch the files with `git lfs pull`"
_ANNEX = "a pointer of git-annex: fetch the files with `git annex get` or `datalad get`"
_NO_SIZE = 0x7F000000  # a program that writes to a pipe cannot know the size, and puts a huge one
_SLACK = 0.2  # seconds by which a codec's padding may make a header's length differ


def unfetched(path: Path) -> str | None:
    """If a placeholder stands where the file should be, return what it is and how to fetch the file."""
    try:
        if path.is_symlink() and not path.exists():
            target = str(path.readlink())
            return _ANNEX if "annex/objects" in target else f"a link to {target}, which does not exist"
        if not path.exists():
            is_tracked = path.with_name(f"{path.name}.dvc").exists()
            return "a file of DVC: fetch the files with `dvc pull`" if is_tracked else None
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(64).lstrip().lower()
    except (OSError, ValueError):
        return None
    if start.startswith((b"<!doctype html", b"<html")):
        return "a web page, as a failed download leaves: download the files again"
    if start.startswith(b"version https://git-lfs"):
        return _LFS
    if start.startswith(b"/annex/"):
        return _ANNEX
    return None


def _wav_seconds(header: bytes, file_size: int) -> float | None:
    """Return the stated length, if the file is too short for it. FFmpeg ignores such a header."""
    offset = 12
    bytes_per_second = 0
    while offset + 20 <= len(header):
        chunk, size, _, _, rate = struct.unpack_from("<4sIIII", header, offset)
        if chunk == b"fmt ":
            bytes_per_second = rate
        if chunk == b"data":
            is_short = file_size < offset + size < _NO_SIZE
            return size / bytes_per_second if bytes_per_second and is_short else None
        offset += 8 + size + size % 2
    return None


def _flac_seconds(header: bytes) -> float | None:
    packed = int.from_bytes(header[18:26])  # 20 bits of rate, 8 of channels and depth, and 36 of samples
    rate = packed >> 44
    samples = packed % 2**36
    return samples / rate if rate else None


def _is_short_mp3(header: bytes, file_size: int) -> bool:
    """Return whether a Xing header states more bytes than there are. Without one, FFmpeg only guesses the length."""
    offset = max(header.find(b"Xing"), header.find(b"Info"))
    if offset <= 0:
        return False
    flags, _, stated_size = struct.unpack_from(">III", header.ljust(4200), offset + 4)
    states_frames_and_size = flags & 3 == 3 and flags < 16
    return bool(states_frames_and_size and file_size < stated_size)


def _stated_seconds(path: Path) -> float | None:
    from raysearch.features import audio  # tables are read on machines without PyAV too

    with path.open("rb") as file:
        header = file.read(4096)
    if header.startswith(b"RIFF"):
        return _wav_seconds(header, path.stat().st_size)
    if header.startswith(b"fLaC"):
        return _flac_seconds(header)
    suffix = path.suffix.lower()
    if suffix == ".m4a" or (suffix == ".mp3" and _is_short_mp3(header, path.stat().st_size)):
        return audio.duration(path)
    return None


def cut_short(path: Path, seconds: float) -> float | None:
    """Return the length that the header states, if the decoded `seconds` fall well short of it."""
    stated = _stated_seconds(path)
    return stated if stated and stated > seconds + min(_SLACK, stated / 4) else None
