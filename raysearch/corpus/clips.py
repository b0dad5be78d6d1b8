"""Decoding every clip once, to find which can be used and what is wrong with the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from raysearch.config.sections import Data
from raysearch.corpus.check_cache import CheckCache, file_stamp
from raysearch.corpus.moved_paths import in_any_case, names_in
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.spellings import fold
from raysearch.features import audio, decoded
from raysearch.features.file_faults import cut_short, unfetched
from raysearch.features.samples import MAX_CLIP_SECONDS, SAMPLE_RATE, SILENCE, new_digest
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress, ignore
from raysearch.remote import is_address

END_SLACK = 0.25  # seconds by which a segment may pass the end of its recording, as rounded times do
MIN_CACHED_CLIPS = 20  # fewer clips are not worth a file in the cache


@dataclass(frozen=True)
class Clip:
    """What the check found out about one utterance's audio. A clip with a minor fault is still usable."""

    utterance: Utterance  # with its digest and length, if it is usable
    fault: str = ""  # one of the kinds that `check` describes, such as `missing` or `cut_short`
    detail: str = ""

    @property
    def usable(self) -> bool:
        return bool(self.utterance.digest)

    @property
    def problem(self) -> str | None:
        """The fault in words, or None if there is none."""
        words = {
            "short": "too short",
            "long": "too long",
            "outside": "outside its recording",
            "pointer": "not fetched",
            "cut_short": "cut short",
            "tracks": "its audio tracks were mixed",
        }
        text = words.get(self.fault, self.fault)
        if self.detail:
            text += f" ({self.detail})"
        return text or None


def inspect_clips(utterances: Sequence[Utterance], data: Data, on_progress: OnProgress = ignore) -> list[Clip]:
    """Check the audio of each utterance, in threads. The results are in the order of the utterances."""
    cache = CheckCache(utterances, data)
    clips = []
    for clip in in_threads(lambda utterance: _inspect(utterance, data, cache), utterances):
        clips.append(clip)
        on_progress("Checking audio", len(clips), len(utterances))
    if len(clips) >= MIN_CACHED_CLIPS:
        cache.save()
    return clips


def _inspect(utterance: Utterance, data: Data, cache: CheckCache) -> Clip:
    if is_address(utterance.audio):
        return _decode_and_check(utterance, utterance.audio, data)
    listed = Path(utterance.audio)
    try:
        file = in_any_case(listed)
    except OSError as error:
        return Clip(utterance, "missing", str(error.strerror))
    if file is None or file.is_dir() or not file.exists():
        if remedy := unfetched(listed):
            return Clip(utterance, "pointer", remedy)
        return Clip(utterance, "missing", _other_extension_hint(listed))
    status = file.stat()
    if status.st_size == 0:
        return Clip(utterance, "empty")

    stamp = file_stamp(file, status)
    if stamp is None:
        return _decode_and_check(utterance, str(file), data)
    place = f"{file} {utterance.start} {utterance.end} {utterance.channel}"
    if known := cache.get(place, stamp):
        digest, seconds = known
        return Clip(replace(utterance, audio=str(file), digest=digest, seconds=seconds))
    clip = _decode_and_check(utterance, str(file), data)
    if not clip.fault:
        cache.put(place, stamp, clip.utterance)
    return clip


@dataclass(frozen=True)
class _Decoded:
    digest: str
    seconds: float
    peak: float
    last_block: audio.Sound  # it carries the faults that the decoder met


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


def _decode_and_check(utterance: Utterance, path: str, data: Data) -> Clip:
    wanted = math.inf if utterance.end is None else utterance.end - utterance.start
    try:
        measured = _decode(utterance, path, wanted)
    except audio.MissingAudio:
        return Clip(utterance, "missing")
    except audio.AudioError as error:
        remedy = None if is_address(path) else unfetched(Path(path))
        return Clip(utterance, "pointer" if remedy else "corrupt", remedy or str(error))
    seconds = measured.seconds
    starts_past_the_end = utterance.start and not seconds
    ends_past_the_end = seconds + END_SLACK < wanted < math.inf
    if starts_past_the_end or ends_past_the_end:
        return Clip(utterance, "outside", f"the recording has {audio.duration(path) or 0:.1f} s")
    if seconds == 0:
        return Clip(utterance, "empty")
    if seconds < data.min_seconds:
        return Clip(utterance, "short", f"{seconds:.3f} s")
    if measured.peak < SILENCE:
        return Clip(utterance, "silent")
    usable = replace(utterance, audio=path, digest=measured.digest, seconds=seconds)
    if seconds > data.max_seconds and data.long_clips == "skip":
        return Clip(utterance, "long", f"{seconds:.0f} s")
    if utterance.end is None and not is_address(path):
        stated = cut_short(Path(path), utterance.start + seconds)
        if stated:
            return Clip(usable, "cut_short", f"{utterance.start + seconds:.1f} of {stated:.1f} s")
    if measured.last_block.bad_packets:
        return Clip(usable, "damaged", f"{measured.last_block.bad_packets} packet(s)")
    if measured.last_block.is_rescaled:
        return Clip(usable, "rescaled")
    if measured.last_block.tracks > 1 and utterance.channel is None:
        return Clip(usable, "tracks", f"{measured.last_block.tracks} tracks")
    return Clip(usable, "long", f"{seconds:.0f} s") if seconds > data.max_seconds else Clip(usable)


def _other_extension_hint(path: Path) -> str:
    """Name the files that differ from a missing one only in their extension. Empty if there are none."""
    try:
        names = names_in(path.parent, path.parent.stat().st_mtime_ns)
    except OSError:
        return ""
    stems = dict.fromkeys((fold(path.stem), fold(path.name)))
    others = [name for stem in stems for suffix in audio.EXTENSIONS for name in names.get(stem + suffix, ())]
    return f"there is {' and '.join(others)}, with another extension" if others else ""
