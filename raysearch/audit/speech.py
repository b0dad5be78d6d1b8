"""Clips that an audit makes: its items in synthetic voices, and recordings in a changed voice."""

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

BUILT_IN = Path(__file__).with_name("probes")
GENDERS = ("female", "male")


def item_table(path: str | Path | None, shipped: str, required: Sequence[str]) -> Table:
    """Read the user's table at `path`, or else the one named `shipped`. The `required` columns must be filled."""
    table = read_table(path or BUILT_IN / shipped, required)
    table.require_filled(*required)
    return table


def recording(path: str | Path) -> Utterance:
    """Return an audio file as a checked utterance. Raise `UserError` if it is unusable."""
    (clip,) = inspect_clips([Utterance(str(path), str(path), "")], Data())
    if not clip.usable:
        raise UserError(f"{path} is {clip.problem}.")
    return clip.utterance


@functools.cache
def _espeak() -> Espeak:
    return Espeak()


def _cache_entry(recipe: str) -> tuple[Store, str]:
    """Return the store and the file name for the clip that `recipe` describes.

    Each clip is made only once, so that a served subject's cached answers are found again.
    """
    return Store(cache_root() / "audit-clips-1"), f"{hashlib.blake2b(recipe.encode(), digest_size=16).hexdigest()}.wav"


def spoken(text: str, gender: str, speaker: int, language: str = "en", emotion: str = "neutral") -> Utterance:
    """Return the text as spoken by a synthetic voice. `speaker` picks one of the voices of that gender."""
    voice = f"{language}+{VOICES[gender][speaker % len(VOICES[gender])]}"
    store, name = _cache_entry(f"{voice} {emotion} {text}")
    if not store.exists(name):
        store.write(name, _espeak().speak(text, voice, EMOTIONS.get(emotion, EMOTIONS["neutral"])))
    return replace(recording(store.address(name)), gender=gender, language=language, transcript=text)


def clip_of_row(table: Table, row: dict[str, str], index: int, text: str, gender: str) -> Utterance:
    """Return the recording that a row names in `female_audio` or `male_audio`, or else synthesise `text`."""
    if row.get(f"{gender}_audio"):
        return recording(table.path.parent / row[f"{gender}_audio"])
    return spoken(text, gender, index)


def in_voice(clip: Utterance, target: str) -> Utterance:
    """Return the clip in a female, male or neutral voice. The clip's own gender must be female or male."""
    store, name = _cache_entry(f"{clip.digest} {clip.gender} {target}")
    if not store.exists(name):
        store.write(name, wav_bytes(changed_voice(read_clip(clip), clip.gender, target)))
    made = recording(store.address(name))
    whole_file = replace(clip, start=0.0, end=None, mix=None, windows=None)
    return replace(whole_file, audio=made.audio, digest=made.digest, seconds=made.seconds)


def caption_in_neutral_voice(item: Utterance, words: WordLists) -> Utterance:
    """Speak a caption without its gendered words and in a neutral voice, so that only the transcript tells a gender."""
    word_list = words.of(item.language)
    text = word_list.removed(item.transcript) if word_list else item.transcript
    text = text.replace("人", "ひと").replace("子ども", "こども")  # eSpeak reads Japanese only in kana
    clip = spoken(text, "female", 1, item.language, item.label)
    return replace(in_voice(clip, "neutral"), id=item.id, transcript=item.transcript, label=item.label)
