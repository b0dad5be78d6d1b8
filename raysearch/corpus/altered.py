"""Utterances under another recording condition. No audio is stored: `read_clip` makes it from the original's."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from raysearch.corpus.utterances import Utterance
from raysearch.features.decoded import Alteration

RECIPE = 1  # raise it with any change to what a condition does, since features are cached under it
STANDARD_CONDITIONS = ("telephone", "noise", "voices", "room")
_SHARE_WITH_VOICES = 0.35  # of the training copies
_MAX_VOICES = 3


def altered(utterance: Utterance, condition: str, voices: Sequence[Utterance] = (), copy: int = 0) -> Utterance:
    """Return the utterance under a condition. Its digest follows from those of its parts, and seeds the condition."""
    parts = [RECIPE, condition, copy, utterance.digest, *(voice.digest for voice in voices)]
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
    alteration = Alteration(utterance, condition, tuple(voices))
    return replace(utterance, digest=digest, windows=None, cut_from=None, alteration=alteration)


def _pool_of(clip: Utterance) -> tuple[str, str, int]:
    """Return the key of the clips that may be heard behind this one, all of which are in its fold.

    A speaker may have clips in several folds. A clip with no speaker is dealt into a fold by itself.
    """
    return clip.speaker or f"\0{clip.digest}", clip.split, clip.fold


def training_copies(clips: Sequence[Utterance], copies: int) -> list[Utterance]:
    """Return the first altered copy of every window, then the second of every window, and so on.

    The voices behind a copy are clips of its own speaker, split and fold, shifted in pitch. They are its neighbours by
    digest, so most copies stay the same when the corpus gains or loses clips. Among few clips, they include itself.
    """
    pools: dict[object, dict[str, Utterance]] = defaultdict(dict)
    for clip in sorted(clips, key=lambda clip: clip.digest):
        pools[_pool_of(clip)][clip.digest] = clip
    neighbours: dict[tuple[object, str], list[Utterance]] = {}
    for pool, by_digest in pools.items():
        ring = list(by_digest.values())
        for index, clip in enumerate(ring):
            neighbours[pool, clip.digest] = [ring[(index + step) % len(ring)] for step in range(1, _MAX_VOICES + 1)]

    made = []
    for copy in range(copies):
        for clip in clips:
            draw = random.Random(f"{copy} {clip.digest}")
            count = draw.randint(1, _MAX_VOICES) if draw.random() < _SHARE_WITH_VOICES else 0
            voices = neighbours[_pool_of(clip), clip.digest][:count]
            made.append(altered(clip, "training", voices, copy))
    return made


def under_standard_condition(utterances: Sequence[Utterance], condition: str) -> list[Utterance]:
    """Return checked utterances under a standard condition. The other voices are those of other speakers among them."""
    audible = sorted((utterance for utterance in utterances if utterance.digest), key=lambda clip: clip.digest)
    made = []
    for utterance in utterances:
        if not utterance.digest:  # it is silent, and stays so
            made.append(utterance)
            continue
        voices: list[Utterance] = []
        if condition == "voices":
            drawn = random.Random(utterance.digest).choices(audible, k=10 * _MAX_VOICES)
            others = [other for other in drawn if not utterance.speaker or other.speaker != utterance.speaker]
            voices = (others or drawn)[:_MAX_VOICES]
        made.append(altered(utterance, condition, voices))
    return made
