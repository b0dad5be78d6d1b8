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

FORMAT = 1
SETTLED_SECONDS = 3  # a file that is younger could be written again within one tick of its file system's clock


def file_stamp(path: Path, status: os.stat_result) -> str | None:
    """Return a string that changes whenever the file does, or None if the file is too new to tell.

    It includes the change time, because copying tools can set the modification time back.
    """
    if time.time() - status.st_ctime < SETTLED_SECONDS:
        return None
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino} {path}"


class CheckCache:
    """The digest and the length in seconds of each clip of one corpus, by the stamp of its file.

    `earlier` holds what the last check found, and `now` what this one has. A cache that cannot be read or written is
    not an error.
    """

    def __init__(self, utterances: Sequence[Utterance], data: Data) -> None:
        corpus = [sorted(utterance.audio for utterance in utterances), data.min_seconds, data.max_seconds]
        key = hashlib.blake2b(json.dumps([*corpus, av.__version__]).encode(), digest_size=16).hexdigest()
        self._path = cache_root() / f"clips-{FORMAT}" / f"{key}.json"
        self.earlier: dict[str, tuple[str, float]] = {}
        self.now: dict[str, tuple[str, float]] = {}
        with contextlib.suppress(OSError, ValueError):
            self.earlier = json.loads(self._path.read_text())

    def save(self) -> None:
        if self.now.keys() == self.earlier.keys():
            return
        with contextlib.suppress(OSError):
            write_atomically(self._path, lambda partial: partial.write_text(json.dumps(self.now)))
