"""The demo's corpus: synthetic speech in which prosody alone carries the emotion.

The skew is deliberate. Outside the test split, women are a quarter of the speakers, and nine in ten of them are only
joyful or angry. A high pitch marks those emotions, and also a woman's voice, so plain training misreads calm women.
Being few is not enough: the gap that this alone leaves is hardly more than noise. Dev is skewed like train, since a
probe is refitted on both.
"""

from pathlib import Path

import numpy as np

from raysearch.atomic_files import replace_whole
from raysearch.corpus.espeak import Espeak, Prosody
from raysearch.features.cache import cache_root
from raysearch.progress import OnProgress, ignore
from raysearch.text import csv_text

VERSION = 3  # of the recipe below: a corpus is kept under it, and must be made again when the recipe changes

_SENTENCES = {
    "en": (
        "The train leaves at nine.",
        "She put the key on the table.",
        "We will meet on Monday.",
        "The letter came this morning.",
        "He opened the window.",
        "They moved to the coast.",
    ),
    "de": (
        "Der Zug fährt um neun.",
        "Der Schlüssel liegt dort.",
        "Wir sehen uns am Montag.",
        "Der Brief kam heute früh.",
        "Er öffnet das Fenster.",
        "Sie wohnen jetzt am Meer.",
    ),
    "ja": (  # kana only: eSpeak NG cannot read kanji
        "でんしゃは くじに でます",
        "かぎは そこに あります",
        "げつようびに あいます",
        "けさ てがみが きました",
        "かれは まどを あけた",
        "うみの そばに すみます",
    ),
}
EMOTIONS = {
    "neutral": Prosody(rate=175, pitch=45, pitch_range=35, volume=90),
    "joy": Prosody(rate=195, pitch=72, pitch_range=85, volume=105),
    "anger": Prosody(rate=215, pitch=55, pitch_range=60, volume=150),
    "sadness": Prosody(rate=145, pitch=28, pitch_range=15, volume=60),
}
_JITTER = np.array([10, 5, 8, 10])  # standard deviation of each part of the prosody, between utterances
VOICES = {"female": ("f1", "f2", "f3", "f4", "f5"), "male": ("m1", "m2", "m3", "m4", "m7")}
# Speakers per language.
_SPEAKERS = {
    "train": {"female": 12, "male": 108},
    "dev": {"female": 30, "male": 30},
    "test": {"female": 30, "male": 30},
}
_WOMEN_WITH_ALL_EMOTIONS = {"train": 1, "dev": 3}


def _labels_of(split: str, gender: str, number: int) -> list[str]:
    skewed = gender == "female" and split != "test" and number >= _WOMEN_WITH_ALL_EMOTIONS[split]
    return ["joy", "anger"] if skewed else list(EMOTIONS)


def demo_folder(seed: int) -> Path:
    return cache_root() / f"demo-{VERSION}" / f"seed-{seed}"


def synthesise_corpus(
    folder: Path, seed: int, on_progress: OnProgress = ignore, sizes: dict[str, dict[str, int]] = _SPEAKERS
) -> Path:
    """Write the clips and return their manifest. A finished corpus is left as it is."""
    manifest = folder / "manifest.csv"
    if manifest.exists():
        return manifest
    rng = np.random.default_rng(seed)
    speakers = [
        (split, language, gender, number)
        for split, genders in sizes.items()
        for language in _SENTENCES
        for gender, size in genders.items()
        for number in range(size)
    ]
    espeak = Espeak()
    rows = []
    for done, (split, language, gender, number) in enumerate(speakers, 1):
        speaker = f"{language}-{split}-{gender[0]}{number:03d}"
        voice = f"{language}+{rng.choice(VOICES[gender])}"
        speaker_offset = rng.normal(0, _JITTER / 3)
        for label in _labels_of(split, gender, number):
            text = str(rng.choice(_SENTENCES[language]))
            jittered = EMOTIONS[label] + speaker_offset + rng.normal(0, _JITTER)
            prosody = Prosody(*(round(part) for part in jittered))
            name = f"audio/{speaker}-{label}.wav"
            replace_whole(folder / name, espeak.speak(text, voice, prosody))
            rows.append((name, label, gender, language, speaker, split, text))
        on_progress("Synthesising speech", done, len(speakers))
    header = ("audio", "label", "gender", "language", "speaker", "split", "transcript")
    replace_whole(manifest, csv_text([header, *rows]).encode())
    return manifest
