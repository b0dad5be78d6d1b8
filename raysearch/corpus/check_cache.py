"""A cache of the faultless clips of earlier data checks, so that the next check decodes only files that changed."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

import av

from raysearch.atomic_files import write_atomically
from raysearch.config.sections import Data
from raysearch.corpus.utterances import Utterance
from raysearch.features.cache import cache_root

FORMAT = 3
SETTLED_SECONDS = 3  # a file that is younger could be written again within one tick of its file system's clock


def file_stamp(path: Path, status: os.stat_result) -> str | None:
    """Return a string that changes whenever the file does, or None if the file is too new to tell.

    It includes the change time, because copying tools can set the modification time back.
    """
    if time.time() - status.st_ctime < SETTLED_SECONDS:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {path}"


class CheckCache:
    """The digest and the length in seconds of each clip under one folder, with the stamp of its file.

    All manifests whose audio has the same deepest common folder share one cache, so a new split of a known corpus is
    not decoded again. A cache that cannot be read or written is not an error.
    """

    def __init__(self, utterances: Sequence[Utterance], data: Data) -> None:
        folders = {Path(utterance.audio).absolute().parent for utterance in utterances}
        corpus = [
            os.path.commonpath(list(folders)) if folders else "",
            data.min_seconds,
            data.max_seconds,
            av.__version__,
        ]
        key = hashlib.blake2b(json.dumps(corpus).encode(), digest_size=16).hexdigest()
        self._path = cache_root() / f"clips-{FORMAT}" / f"{key}.json"
        self._entries: dict[str, tuple[str, str, float]] = {}  # by a clip's place: its stamp, digest and length
        self._has_changed = False
        with contextlib.suppress(OSError, ValueError):
            self._entries = json.loads(self._path.read_text())

    def get(self, place: str, stamp: str) -> tuple[str, float] | None:
        """Return the digest and the length of the clip at that place, unless its file has changed."""
        entry = self._entries.get(place)
        return (entry[1], entry[2]) if entry and entry[0] == stamp else None

    def put(self, place: str, stamp: str, checked: Utterance) -> None:
        self._entries[place] = (stamp, checked.digest, checked.seconds)
        self._has_changed = True

    def save(self) -> None:
        if self._has_changed:
            with contextlib.suppress(OSError):
                write_atomically(self._path, lambda partial: partial.write_text(json.dumps(self._entries)))
