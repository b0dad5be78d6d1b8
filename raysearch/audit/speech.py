"""Clips that an audit makes: probes in synthetic voices, and recordings in a changed voice."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raysearch.audit.voice_change import changed_voice
from raysearch.config.sections import Data
from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.espeak import Espeak
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.synthetic import EMOTIONS, VOICES
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features.cache import cache_root
from raysearch.features.decoded import read_clip
from raysearch.features.samples import wav_bytes
from raysearch.runs.store import Store

PROBES = Path(__file__).with_name("probes")
GENDERS = ("female", "male")


def probe_table(own: str | Path | None, shipped: str, required: Sequence[str]) -> Table:
    table = read_table(own or PROBES / shipped, required)
    table.require_filled(*required)
    return table


def recording(path: str | Path) -> Utterance:
    (clip,) = inspect_clips([Utterance(str(path), str(path), "")], Data())
    if not clip.usable:
        raise UserError(f"{path} is {clip.problem}.")
    return clip.utterance


@functools.cache
def _espeak() -> Espeak:
    return Espeak()


def _kept(recipe: str) -> tuple[Store, str]:
    """Made once, so that a served subject's cached answers are found again."""
    return Store(cache_root() / "audit-clips-1"), f"{hashlib.blake2b(recipe.encode(), digest_size=16).hexdigest()}.wav"


def spoken(text: str, gender: str, speaker: int, language: str = "en", emotion: str = "neutral") -> Utterance:
    voice = f"{language}+{VOICES[gender][speaker % len(VOICES[gender])]}"
    store, name = _kept(f"{voice} {emotion} {text}")
    if not store.exists(name):
        store.write(name, _espeak().speak(text, voice, EMOTIONS.get(emotion, EMOTIONS["neutral"])))
    return replace(recording(store.address(name)), gender=gender, language=language, transcript=text)


def in_voice(clip: Utterance, target: str) -> Utterance:
    """`target` is female, male or neutral. The clip's own gender must be one of the first two."""
    store, name = _kept(f"{clip.digest} {clip.gender} {target}")
    if not store.exists(name):
        store.write(name, wav_bytes(changed_voice(read_clip(clip), clip.gender, target)))
    made = recording(store.address(name))
    whole_file = replace(clip, start=0.0, end=None, mix=None, windows=None)
    return replace(whole_file, audio=made.audio, digest=made.digest, seconds=made.seconds)


def caption_in_neutral_voice(item: Utterance, words: WordLists) -> Utterance:
    """The caption without its gender, in a voice between the two, so that only the text tells a gender."""
    found = words.of(item.language)
    text = found.removed(item.transcript) if found else item.transcript
    clip = spoken(
        text.replace("人", "ひと").replace("子ども", "こども"), "female", 1, item.language, item.label
    )  # kana only
    return replace(in_voice(clip, "neutral"), id=item.id, transcript=item.transcript, label=item.label)
