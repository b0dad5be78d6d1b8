"""Files that are not all there: pointers of version control, and audio that ends before its header says."""

import struct
from pathlib import Path

_LFS = "a Git LFS pointer: fetch the files with `git lfs pull`"
_ANNEX = "a pointer of git-annex: fetch the files with `git annex get` or `datalad get`"
_NO_SIZE = 0x7F000000  # a program that writes to a pipe cannot know the size, and puts a huge one
_SLACK = 0.2  # seconds by which a codec's padding may make a header's length differ


def unfetched(path: Path) -> str | None:
    """What stands in the place of the file, and how to fetch it. None if nothing does."""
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
    return _LFS if start.startswith(b"version https://git-lfs") else _ANNEX if start.startswith(b"/annex/") else None


def _stated_seconds(path: Path) -> float | None:
    """FFmpeg passes over a WAV header that the file falls short of, and guesses an MP3's length if none is stated."""
    from raysearch.features import audio  # tables are read on machines without PyAV too

    with path.open("rb") as file:
        start = file.read(4096)
    if start[:4] == b"RIFF":
        at, per_second = 12, 0
        while at + 20 <= len(start):
            name, size, _, _, bytes_per_second = struct.unpack_from("<4sIIII", start, at)
            per_second = bytes_per_second if name == b"fmt " else per_second
            if name == b"data":
                return size / per_second if per_second and path.stat().st_size < at + size < _NO_SIZE else None
            at += 8 + size + size % 2
        return None
    if start[:4] == b"fLaC":
        packed = int.from_bytes(start[18:26])  # 20 bits of rate, 8 of channels and depth, and 36 of samples
        return packed % 2**36 / (packed >> 44) if packed >> 44 else None
    if path.suffix.lower() == ".mp3" and (at := max(start.find(b"Xing"), start.find(b"Info"))) > 0:
        flags, _, size = struct.unpack_from(">III", start.ljust(4200), at + 4)
        is_short = flags & 3 == 3 and flags < 16 and path.stat().st_size < size
        return audio.duration(path) if is_short else None
    return audio.duration(path) if path.suffix.lower() == ".m4a" else None


def cut_short(path: Path, seconds: float) -> float | None:
    """The length that the header states, if the file has ended well before it."""
    stated = _stated_seconds(path)
    return stated if stated and stated > seconds + min(_SLACK, stated / 4) else None
