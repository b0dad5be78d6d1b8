"""Frozen encoder features, computed once and found again by audio content and encoder.

One file per clip, put in place whole. So an interrupted fill goes on where it stopped, and several
processes can fill one cache together without a lock. A file is NumPy's format, followed by its checksum.
"""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import os
import random
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from raysearch.atomic_files import write_atomically
from raysearch.errors import UserError
from raysearch.features.decoded import Checked, ClipUnavailable, read_clip
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress, ignore

FORMAT = 1
Encode = Callable[[Iterable[np.ndarray]], Iterable[np.ndarray]]  # each clip's samples to its [tokens, width]
SHARD_CLIPS = 32
CHUNK_CLIPS = 256  # how many clips of similar length one process encodes in a row


class Exchange(Protocol):
    """Where the nodes of a cluster hand features to each other, in shards."""

    def fetch(self, shard: str) -> bytes | None: ...

    def claim(self, shard: str) -> bool:
        """Return whether this process is to encode the shard. A claim lapses if its process is lost."""

    def publish(self, shard: str, content: bytes) -> None: ...


def cache_root() -> Path:
    """Return the folder for everything that can be computed again."""
    folder = os.environ.get("RAYSEARCH_CACHE")
    if not folder:
        import platformdirs

        folder = platformdirs.user_cache_dir("raysearch")
    return Path(folder).expanduser().absolute()


def _unpacked(content: bytes) -> np.ndarray:
    body = content[:-4]
    if not body or content[-4:] != zlib.crc32(body).to_bytes(4):
        raise ValueError("its content has changed")
    return np.load(io.BytesIO(body))


def _packed(features: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(features))
    body = buffer.getvalue()
    return body + zlib.crc32(body).to_bytes(4)


def _chunks(utterances: list[Checked], size: int) -> list[list[Checked]]:
    return [utterances[start : start + size] for start in range(0, len(utterances), size)]


def _encoding_order(clip: Checked) -> tuple[float, str, float]:
    """Sort by length, which saves padding. A recording's windows stay together, so that it is decoded once."""
    clip = clip.alteration.original if clip.alteration else clip
    recording = clip.cut_from[0] if clip.cut_from else clip
    return recording.seconds, recording.digest, clip.seconds


class FeatureCache:
    """The cached features of one encoder."""

    def __init__(self, encoder: Mapping[str, Any]) -> None:
        """`encoder` holds everything that the features depend on, besides the audio."""
        key = hashlib.blake2b(json.dumps(encoder, sort_keys=True).encode(), digest_size=8).hexdigest()
        self.folder = cache_root() / f"features-{FORMAT}" / key
        self.has_spread = bool(encoder.get("spread"))  # if so, a clip's last tokens are its mean and its deviation
        self.layers = len(encoder.get("layers", [0]))  # how many layers lie side by side in a token
        self._verified: set[str] = set()  # the digests whose files were found undamaged

    def _path(self, utterance: Checked) -> Path:
        return self.folder / utterance.digest[:2] / f"{utterance.digest}.npy"

    def get(self, utterance: Checked) -> np.ndarray:
        """Return the features [tokens, width]. Raises ClipUnavailable if their file is missing or damaged."""
        try:
            return _unpacked(self._path(utterance).read_bytes())
        except (OSError, ValueError) as error:
            self._verified.discard(utterance.digest)
            raise ClipUnavailable(
                f"{self._path(utterance)} is missing or damaged ({error}). The same command computes it again."
            ) from None

    def _has(self, utterance: Checked) -> bool:
        if utterance.digest not in self._verified:
            with contextlib.suppress(UserError):
                self.get(utterance)
                self._verified.add(utterance.digest)
        return utterance.digest in self._verified

    def seems_to_hold(self, utterances: Sequence[Checked]) -> bool:
        """Return whether each clip has a file. This is quick, since it does not read them to find damage."""
        return all(self._path(utterance).exists() for utterance in utterances)

    def missing(self, utterances: Sequence[Checked]) -> list[Checked]:
        """Return one utterance for each clip that is not in the cache, in the order of their lengths."""
        lacking = {utterance.digest: utterance for utterance in utterances if not self._has(utterance)}
        return sorted(lacking.values(), key=_encoding_order)

    def fill(
        self,
        utterances: Sequence[Checked],
        load_encoder: Callable[[], Encode],
        on_progress: OnProgress = ignore,
        exchange: Exchange | None = None,
        samples_of: Callable[[Checked], np.ndarray] = read_clip,
    ) -> None:
        """Encode the clips that are missing. The encoder is loaded only if there are any.

        With an `exchange`, the nodes of a cluster divide the work, and hand each other the results.
        """
        lacking = self.missing(utterances)
        if not lacking:
            return
        clips = {utterance.digest: utterance for utterance in utterances}
        missing = {utterance.digest for utterance in lacking}
        encoder = functools.cache(load_encoder)
        task = "Encoding altered copies" if all(clip.alteration for clip in lacking) else "Encoding audio"

        def arrived(utterance: Checked) -> None:
            missing.discard(utterance.digest)
            on_progress(task, len(clips) - len(missing), len(clips))

        def encode(to_encode: Iterable[Checked]) -> None:
            begun = deque[Checked]()

            def still_missing() -> Iterator[Checked]:
                for utterance in to_encode:
                    if self._has(utterance):  # from another process
                        arrived(utterance)
                    else:
                        begun.append(utterance)
                        yield utterance

            waiting = still_missing()
            first = next(waiting, None)
            if first is None:  # so the encoder need not be loaded
                return
            samples = in_threads(samples_of, itertools.chain([first], waiting))
            for features in encoder()(samples):
                self._put(begun[0], features)
                arrived(begun.popleft())

        if exchange is None:
            # Each process takes the chunks in another order, so that two seldom encode the same clip.
            chunks = _chunks(lacking, CHUNK_CLIPS)
            encode(itertools.chain(*random.Random().sample(chunks, len(chunks))))
            return
        shards = _chunks(sorted(clips.values(), key=_encoding_order), SHARD_CLIPS)
        while missing:
            wanted = [shard for shard in shards if any(utterance.digest in missing for utterance in shard)]
            for shard in random.Random().sample(wanted, len(wanted)):
                if self._exchanged(shard, exchange, encode):
                    for utterance in shard:
                        arrived(utterance)
            if missing:  # others are encoding the rest
                on_progress(task, len(clips) - len(missing), len(clips))
                time.sleep(0.5)

    def _exchanged(self, shard: list[Checked], exchange: Exchange, encode: Callable[[list[Checked]], None]) -> bool:
        """Fetch the shard, or else claim, encode and publish it. Return whether it is on this node now."""
        if all(map(self._has, shard)):  # from another worker of this node
            return True
        digests = "".join(utterance.digest for utterance in shard)
        name = f"{self.folder.name}-{hashlib.blake2b(digests.encode(), digest_size=12).hexdigest()}.npz"
        if content := exchange.fetch(name):
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                for utterance in shard:
                    self._put(utterance, arrays[utterance.digest])
            return True
        if not exchange.claim(name):
            return False
        encode(shard)
        packed = io.BytesIO()
        np.savez(packed, allow_pickle=False, **{utterance.digest: self.get(utterance) for utterance in shard})
        exchange.publish(name, packed.getvalue())
        return True

    def _put(self, utterance: Checked, features: np.ndarray) -> None:
        write_atomically(self._path(utterance), lambda partial: partial.write_bytes(_packed(features)))
