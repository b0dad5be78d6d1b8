"""Listen to every clip once: which can be used, and what is wrong with the others."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from raysearch.config.sections import Data
from raysearch.corpus.check_cache import KnownClips, stamp_of
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.spellings import fold
from raysearch.features import audio, decoded
from raysearch.features.file_faults import cut_short, unfetched
from raysearch.features.samples import MAX_CLIP_SECONDS, SAMPLE_RATE, SILENCE, new_digest
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress, ignore
from raysearch.remote import is_address

END_SLACK = 0.25  # seconds by which a stretch may pass the end of its recording, as rounded times do
MIN_REMEMBERED = 20  # fewer clips are not worth a file in the cache


@dataclass(frozen=True)
class Clip:
    utterance: Utterance  # with its digest and length, if it is usable
    fault: str = ""  # missing, pointer, corrupt, empty, silent, short, long, outside, cut_short, damaged or rescaled
    detail: str = ""

    @property
    def usable(self) -> bool:
        return bool(self.utterance.digest)

    @property
    def problem(self) -> str | None:
        words = {"short": "too short", "long": "too long"}
        words |= {"outside": "outside its recording", "pointer": "not fetched", "cut_short": "cut short"}
        return (words.get(self.fault, self.fault) + (f" ({self.detail})" if self.detail else "")) or None


def inspect_clips(utterances: Sequence[Utterance], data: Data, on_progress: OnProgress = ignore) -> list[Clip]:
    clips, known = [], KnownClips(utterances, data)
    for clip in in_threads(lambda utterance: _inspect(utterance, data, known), utterances):
        clips.append(clip)
        on_progress("Checking audio", len(clips), len(utterances))
    if len(clips) >= MIN_REMEMBERED:
        known.save()
    return clips


def _inspect(utterance: Utterance, data: Data, known: KnownClips) -> Clip:
    path, stamp = utterance.audio, None
    if not is_address(path):
        try:
            found = _in_any_case(Path(path))
        except OSError as error:
            return Clip(utterance, "missing", str(error.strerror))
        if found is None or found.is_dir() or not found.exists():
            remedy = unfetched(Path(path))
            return Clip(utterance, "pointer", remedy) if remedy else Clip(utterance, "missing", _namesakes(Path(path)))
        status = found.stat()
        if status.st_size == 0:
            return Clip(utterance, "empty")
        path, stamp = str(found), stamp_of(found, status)
        stamp = stamp and f"{stamp} {utterance.start} {utterance.end} {utterance.channel}"
    if stamp and stamp in known.earlier:
        digest, seconds = known.earlier[stamp]
        clip = Clip(replace(utterance, audio=path, digest=digest, seconds=seconds))
    else:
        clip = _listen(utterance, path, data)
    if stamp and not clip.fault:
        known.now[stamp] = (clip.utterance.digest, clip.utterance.seconds)
    return clip


@dataclass(frozen=True)
class _Decoded:
    digest: str
    seconds: float
    peak: float
    last_block: audio.Sound  # it tells what the decoder has met


def _decode(utterance: Utterance, path: str, wanted_seconds: float) -> _Decoded:
    """A clip is decoded in one piece, and kept for the encoder. A longer recording is never held whole."""
    sound = audio.listen(path, min(wanted_seconds, MAX_CLIP_SECONDS + 0.01), utterance.start, utterance.channel)
    is_clip = len(sound.samples) <= MAX_CLIP_SECONDS * SAMPLE_RATE
    blocks = [sound] if is_clip else audio.stream(path, wanted_seconds, utterance.start, utterance.channel)
    hashed = new_digest()
    length = 0
    peak = 0.0
    for sound in blocks:
        hashed.update(sound.samples.tobytes())
        length += len(sound.samples)
        peak = max(peak, float(np.abs(sound.samples).max(initial=0)))
    if is_clip:
        decoded.keep(hashed.hexdigest(), sound.samples)
    return _Decoded(hashed.hexdigest(), length / SAMPLE_RATE, peak, sound)


def _listen(utterance: Utterance, path: str, data: Data) -> Clip:
    wanted = math.inf if utterance.end is None else utterance.end - utterance.start
    try:
        found = _decode(utterance, path, wanted)
    except audio.MissingAudio:
        return Clip(utterance, "missing")
    except audio.AudioError as error:
        remedy = None if is_address(path) else unfetched(Path(path))
        return Clip(utterance, "pointer" if remedy else "corrupt", remedy or str(error))
    seconds = found.seconds
    if (utterance.start and not seconds) or seconds + END_SLACK < wanted < math.inf:
        return Clip(utterance, "outside", f"the recording has {audio.duration(path) or 0:.1f} s")
    if seconds == 0:
        return Clip(utterance, "empty")
    if seconds < data.min_seconds:
        return Clip(utterance, "short", f"{seconds:.3f} s")
    if found.peak < SILENCE:
        return Clip(utterance, "silent")
    usable = replace(utterance, audio=path, digest=found.digest, seconds=seconds)
    if seconds > data.max_seconds and data.long_clips == "skip":
        return Clip(utterance, "long", f"{seconds:.0f} s")
    if utterance.end is None and not is_address(path) and (stated := cut_short(Path(path), utterance.start + seconds)):
        return Clip(usable, "cut_short", f"{utterance.start + seconds:.1f} of {stated:.1f} s")
    if found.last_block.bad_packets:
        return Clip(usable, "damaged", f"{found.last_block.bad_packets} packet(s)")
    if found.last_block.is_rescaled:
        return Clip(usable, "rescaled")
    return Clip(usable, "long", f"{seconds:.0f} s") if seconds > data.max_seconds else Clip(usable)


def _namesakes(path: Path) -> str:
    """The files that differ from a missing one in their extension alone."""
    try:
        names = _names_in(path.parent, path.parent.stat().st_mtime_ns)
    except OSError:
        return ""
    stems = dict.fromkeys((fold(path.stem), fold(path.name)))
    found = [name for stem in stems for suffix in audio.EXTENSIONS for name in names.get(stem + suffix, ())]
    return f"there is {' and '.join(found)}, with another extension" if found else ""


def _in_any_case(path: Path) -> Path | None:
    """Manifests written on Windows or macOS may spell a name in another case than the file does."""
    if path.exists():
        return path
    folder = _in_any_case(path.parent) if path.parent != path else None
    if folder is None or not folder.is_dir():
        return None
    matches = _names_in(folder, folder.stat().st_mtime_ns).get(fold(path.name), [])
    return folder / matches[0] if len(matches) == 1 else None


@functools.lru_cache(maxsize=64)
def _names_in(folder: Path, changed: int) -> dict[str, list[str]]:
    """Cached until the folder changes, since one wrong folder may be asked for every row."""
    names: dict[str, list[str]] = {}
    for entry in folder.iterdir():
        names.setdefault(fold(entry.name), []).append(entry.name)
    return names
