"""Frozen encoder features, computed once and found again by audio content and encoder.

One file per clip, put in place whole. So an interrupted fill goes on where it stopped, and several
processes can fill one cache together without a lock.
"""

import hashlib
import json
import os
import random
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.data import audio
from raysearch.data.parallel import OnProgress, in_threads, no_progress
from raysearch.data.utterances import Utterance
from raysearch.errors import UserError

FORMAT = 1
Encode = Callable[[np.ndarray], np.ndarray]  # samples to [tokens, width]


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "raysearch"
    return Path(os.environ.get("RAYSEARCH_CACHE") or default).expanduser().absolute()


def read_clip(utterance: Utterance) -> np.ndarray:
    """The samples that were checked when the run began."""
    try:
        samples = audio.decode(utterance.audio, utterance.seconds)
    except audio.AudioError as error:
        raise UserError(f"{utterance.audio} can no longer be read: {error}.") from None
    if audio.digest(samples) != utterance.digest:
        raise UserError(f"{utterance.audio} has changed since the run began. Restore it, or start a new run.")
    return samples


class FeatureCache:
    def __init__(self, encoder: Mapping[str, Any]) -> None:
        """`encoder` holds everything that the features depend on, besides the audio."""
        key = hashlib.blake2b(json.dumps(encoder, sort_keys=True).encode(), digest_size=8).hexdigest()
        self.folder = cache_root() / f"features-{FORMAT}" / key

    def _path(self, utterance: Utterance) -> Path:
        return self.folder / utterance.digest[:2] / f"{utterance.digest}.npy"

    def get(self, utterance: Utterance) -> np.ndarray:
        return np.load(self._path(utterance), mmap_mode="r")

    def _has(self, utterance: Utterance) -> bool:
        try:
            self.get(utterance)
        except (OSError, ValueError, EOFError):  # absent, or cut short by a power failure
            return False
        return True

    def fill(
        self,
        utterances: Sequence[Utterance],
        load_encoder: Callable[[], Encode],
        on_progress: OnProgress = no_progress,
    ) -> None:
        """Encode what is missing. The encoder is loaded only if something is."""
        clips = {utterance.digest: utterance for utterance in utterances}
        missing = [utterance for utterance in clips.values() if not self._has(utterance)]
        if not missing:
            return
        encode = load_encoder()
        random.Random().shuffle(missing)  # each process in its own order, so they seldom meet

        def read(utterance: Utterance) -> tuple[Utterance, np.ndarray | None]:
            return utterance, None if self._has(utterance) else read_clip(utterance)

        for done, (utterance, samples) in enumerate(in_threads(read, missing), len(clips) - len(missing) + 1):
            if samples is not None:
                self._put(utterance, encode(samples))
            on_progress("Encoding audio", done, len(clips))

    def _put(self, utterance: Utterance, features: np.ndarray) -> None:
        path = self._path(utterance)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{uuid.uuid4().hex}.partial.npy")
        try:
            np.save(partial, features)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
