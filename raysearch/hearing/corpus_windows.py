"""The windows of checked recordings. They are cached by audio content, so a warm start needs no speech detector."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raysearch.atomic_files import write_atomically
from raysearch.config.sections import Data
from raysearch.corpus.utterances import Utterance, Window
from raysearch.corpus.windows import as_one_window
from raysearch.features import decoded
from raysearch.features.cache import cache_root
from raysearch.features.samples import SAMPLE_RATE, digest
from raysearch.hearing.listener import Listener
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress, ignore

FORMAT = 1  # raise it with any change to where windows lie


def with_windows(
    recordings: Sequence[Utterance], data: Data, on_progress: OnProgress = ignore, detector: Path | None = None
) -> list[Utterance]:
    """Return the same recordings, each with its `windows`. Those that have theirs already keep them."""
    known = [_known_windows(recording, data) for recording in recordings]
    unknown = [row for row, windows in enumerate(known) if windows is None]
    if unknown:
        find = functools.partial(_find_windows, Listener(data, on_progress, detector), data)
        new_windows = in_threads(find, (recordings[row] for row in unknown))
        for done, (row, windows) in enumerate(zip(unknown, new_windows, strict=True), 1):
            known[row] = windows
            on_progress("Listening for speech", done, len(unknown))
    return [replace(recording, windows=windows) for recording, windows in zip(recordings, known, strict=True)]


def _is_short(recording: Utterance, data: Data) -> bool:
    return round(recording.seconds * SAMPLE_RATE) <= round(data.window_lengths[1] * SAMPLE_RATE)


def _cache_path(recording: Utterance, data: Data) -> Path:
    # Whether a short clip has speech does not depend on the windows' lengths, so its key leaves them out.
    settings = None if _is_short(recording, data) else (data.window_lengths, data.min_seconds, data.speech_only)
    key = hashlib.blake2b(repr(settings).encode(), digest_size=8).hexdigest()
    return cache_root() / f"windows-{FORMAT}" / key / recording.digest[:2] / f"{recording.digest}.json"


def _known_windows(recording: Utterance, data: Data) -> tuple[Window, ...] | None:
    """Return a recording's windows if they are known without decoding it, or else None."""
    if recording.windows is not None:
        return recording.windows
    if not recording.digest:  # the check found it silent
        return ()
    if _is_short(recording, data) and not data.speech_only:
        return as_one_window(recording).windows
    try:
        return tuple(Window(*window) for window in json.loads(_cache_path(recording, data).read_bytes()))
    except (OSError, TypeError, ValueError):
        return None


def _find_windows(listener: Listener, data: Data, recording: Utterance) -> tuple[Window, ...]:
    windows = []
    for first, samples in listener.hear(decoded.block_reader(recording)).windows:
        windows.append(Window(first, len(samples), digest(samples)))
        decoded.keep(windows[-1].digest, samples)
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        write_atomically(_cache_path(recording, data), lambda partial: partial.write_text(json.dumps(windows)))
    return tuple(windows)
