"""Small corpora of tones, in which the pitch is the label."""

import csv
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.support.tiny_models import WORDS

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the reference data is not beside the checkout")


def tone(hertz=440.0, seconds=0.4, rate=16000):
    return 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)


def write_wav(path, samples=None, rate=16000):
    """`samples` is [frames] or [frames, channels]. By default, a tone that no other path has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if samples is None:
        samples = tone(200 + np.random.default_rng(list(str(path).encode())).uniform(0, 2000), 0.2)
    with wave.open(str(path), "wb") as file:
        file.setparams((1 if samples.ndim == 1 else samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 32767).round().astype("<i2").tobytes())
    return path


def write_csv(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_corpus(folder, sizes=(("train", 67), ("dev", 101), ("test", 64))):
    """67 is no multiple of any batch, and 101 of no worker count."""
    random, rows = np.random.default_rng(0), []
    for split, size in sizes:
        for index in range(size):
            label, gender, language = index % 4, ("female", "male")[index // 4 % 2], ("de", "en")[index // 8 % 2]
            clean = tone(
                300 * 2 ** (label + random.normal(0, 0.3 if gender == "female" else 0.1)), random.uniform(0.2, 0.7)
            )
            voice = index // 16 % 2 + 2 * ((index + index // 32) % 4) * (split == "test")  # a claim needs five
            write_wav(folder / f"{split}/{index}.wav", clean + random.normal(0, 0.003, len(clean)))
            rows.append(
                {
                    "audio": f"{split}/{index}.wav",
                    "label": WORDS[label],
                    "gender": gender,
                    "language": language,
                    "speaker": f"{split}-{language}-{gender}-{voice}",
                    "age": ("young", "middle", "old")[index % 3],
                    "split": split,
                    "transcript": " ".join(
                        random.choice(["the", "one", "man" if language == "en" else "Mann"], 1 + index % 5)
                    ),
                }
            )
    return write_csv(folder / "manifest.csv", rows)
