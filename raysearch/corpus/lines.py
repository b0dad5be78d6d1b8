"""Transcripts as lines of text: which of them are scripted, and how their features are found in a cache."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from raysearch.corpus.utterances import Utterance
from raysearch.features.cache import FeatureCache

MIN_TRANSCRIBED = 0.9  # the share of clips that need a transcript. The others are transcribed, which is slow
MAX_SCRIPTED = 0.5  # the share of clips that may say a line which other speakers say too

NoWords = Literal["no_transcripts", "few_transcripts", "scripted"]


@dataclass(frozen=True)
class Words:
    """What is said in each window of some recordings, and a language model's features of it."""

    lines: list[Utterance]  # one for each window, from `lines_of`
    features: FeatureCache
    layers: list[int]  # of the language model


def lines_of(transcripts: Sequence[str]) -> list[Utterance]:
    """Return each text as an utterance without audio. Its digest is that of the text, and its length is in letters."""
    return [Utterance("", "", "", transcript=text, digest=_digest(text), seconds=len(text)) for text in transcripts]


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def says_a_line_of_its_own(utterances: Sequence[Utterance]) -> list[bool]:
    """Return, for each utterance, whether it has a transcript that no other speaker has.

    On any other, a model could look up the label of the line in place of understanding it.
    """
    spellings = ["".join(filter(str.isalnum, utterance.transcript.casefold())) for utterance in utterances]
    speakers = defaultdict(set)
    for spelling, utterance in zip(spellings, utterances, strict=True):
        speakers[spelling].add(utterance.speaker or utterance.id)
    return [bool(spelling) and len(speakers[spelling]) == 1 for spelling in spellings]


def why_no_words(utterances: Sequence[Utterance]) -> NoWords | None:
    """Return why the words of this corpus are not worth trying, or None if they are."""
    transcribed = [utterance for utterance in utterances if utterance.transcript]
    if not transcribed:
        return "no_transcripts"
    if says_a_line_of_its_own(transcribed).count(False) > MAX_SCRIPTED * len(transcribed):
        return "scripted"
    return "few_transcripts" if len(transcribed) < MIN_TRANSCRIBED * len(utterances) else None
