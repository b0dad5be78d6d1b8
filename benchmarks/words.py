"""What a model gains from the words, on MELD's lines in synthetic voices.

python -m benchmarks.words voice MELD FOLDER          speaks the lines of MELD's three tables, and writes a manifest
python -m benchmarks.words transcribed MODEL MANIFEST   test figures with the true transcripts, and with Whisper's

The voices are eSpeak NG's. Each character has one, of their own gender where that is known. Its pace and pitch vary at
random, so the sound says nothing of the emotion but what follows from the words and their punctuation.
"""

import argparse
import json
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Levenshtein

import raysearch
from raysearch import workflows
from raysearch.corpus.espeak import Espeak, Prosody
from raysearch.corpus.importers.meld import meld
from raysearch.corpus.importers.source import Source
from raysearch.corpus.manifest import read_manifest, write_manifest
from raysearch.corpus.synthetic import EMOTIONS, VOICES
from raysearch.corpus.utterances import in_split

_JITTER = np.array([10, 5, 8, 10])  # the standard deviation of each part of the prosody


def voice(tables: Path, folder: Path) -> Path:
    """Speak every line, and return the manifest. It keeps MELD's labels, speakers and splits."""
    espeak = Espeak()
    jitter = np.random.default_rng(0)
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    utterances = meld(Source(tables.resolve(), {}, None, 1, None, False))
    for utterance in utterances:
        voices = VOICES.get(utterance.gender) or VOICES["female"] + VOICES["male"]
        variant = random.Random(utterance.speaker).choice(voices)
        prosody = Prosody(*(round(part) for part in EMOTIONS["neutral"] + jitter.normal(0, _JITTER)))
        path = folder.resolve() / "audio" / f"{utterance.id}.wav"
        path.write_bytes(espeak.speak(utterance.transcript, f"en-us+{variant}", prosody))
        utterance.audio = str(path)
    write_manifest(utterances, folder.resolve() / "manifest.csv", overwrite=True)
    return folder / "manifest.csv"


def transcribed(model: str, manifest: Path, clips: int) -> dict[str, Any]:
    """Score a sample of the test lines with their true transcripts, and then with those that Whisper makes."""
    sample = random.Random(0).sample(in_split(read_manifest(manifest), "test"), clips)
    loaded = raysearch.load(model)
    loaded.predict(sample[0].audio)  # loads Whisper's decoder
    found: dict[str, Any] = {}
    for name, transcripts in (("true", [row.transcript for row in sample]), ("whisper", [])):
        started = time.perf_counter()
        results = loaded.predict([row.audio for row in sample], transcripts)
        seconds = (time.perf_counter() - started) / clips
        with tempfile.TemporaryDirectory() as folder:
            answered = [
                replace(row, attributes={"prediction": result["label"] or ""})
                for row, result in zip(sample, results, strict=True)
            ]
            write_manifest(answered, Path(folder, "answers.csv"), overwrite=True)
            metrics = workflows.metrics(Path(folder, "answers.csv"), intervals=True)
        found[name] = {"wf1": metrics["wf1"], "interval": metrics["intervals"]["wf1"], "seconds_a_clip": seconds}
    pairs = [
        (_words(row.transcript), _words(result["transcript"] or ""))
        for row, result in zip(sample, results, strict=True)
    ]
    errors = sum(Levenshtein.distance(true, heard) for true, heard in pairs)
    return found | {"word_error_rate": 100 * errors / sum(len(true) for true, _ in pairs)}


def _words(text: str) -> list[str]:
    return "".join(sign for sign in text.lower() if sign.isalnum() or sign.isspace()).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["voice", "transcribed"])
    parser.add_argument("source", help="MELD's folder, or the model.")
    parser.add_argument("target", type=Path, help="The folder to write, or the manifest.")
    parser.add_argument("--clips", type=int, default=300, help="How many test lines are transcribed.")
    given = parser.parse_args()
    if given.what == "voice":
        print(voice(Path(given.source), given.target))
    else:
        print(json.dumps(transcribed(given.source, given.target, given.clips), indent=1))


if __name__ == "__main__":
    main()
