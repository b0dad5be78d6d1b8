"""How a run's choice holds up under conditions that are made apart from training's, beside a probe without copies.

python -m benchmarks.conditions RUN... --voices MANIFEST [--every 6] [--work FOLDER]

Each run is a finished search of `recommended-cpu`. The conditions share no code with raysearch's own. They are a
telephone line with a codec that training lacks (G.726 at 24 kbit/s), the hum and clatter of an office at 15 dB, and
four real people from the manifest of `--voices` who talk at 15 dB. Clean figures are from the whole test split, and
the losses from one in `--every` of its clips.
"""

import argparse
import io
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from scipy import signal

from raysearch import workflows
from raysearch.corpus.manifest import read_manifest, write_manifest
from raysearch.corpus.utterances import Utterance, in_split
from raysearch.features.audio import listen
from raysearch.features.samples import SAMPLE_RATE, wav_bytes
from raysearch.results.results import Results
from raysearch.runs.folder import RunFolder

SNR = 15.0
CONDITIONS = ("codec", "office", "talkers")


def _mixed(speech: np.ndarray, background: np.ndarray) -> bytes:
    scale = np.linalg.norm(speech) / np.linalg.norm(background) / 10 ** (SNR / 20)
    return wav_bytes(speech + scale * background)


def codec(speech: np.ndarray) -> bytes:
    narrow = signal.lfilter(signal.firwin(129, (300, 3400), pass_zero=False, fs=SAMPLE_RATE), 1, speech)
    frame = av.AudioFrame.from_ndarray(narrow.astype(np.float32)[None], format="flt", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    content = io.BytesIO()
    with av.open(content, "w", format="wav") as file:
        stream = file.add_stream("g726", rate=8000, layout="mono", bit_rate=24_000)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return content.getvalue()


def office(speech: np.ndarray, random: np.random.Generator) -> bytes:
    """Mains hum, a fan that resonates, and clicks that ring, at equal levels."""
    times = np.arange(len(speech)) / SAMPLE_RATE
    hum = sum(np.sin(2 * np.pi * 50 * order * times + random.uniform(0, 7)) / order for order in range(1, 12))
    fan = signal.lfilter(*signal.iirpeak(random.uniform(200, 900), 1.5, SAMPLE_RATE), random.normal(size=len(speech)))
    strokes = (random.random(len(speech)) < 6 / SAMPLE_RATE) * random.normal(size=len(speech))
    strokes[random.integers(len(speech))] = 1
    ring = random.normal(size=400) * np.exp(-np.arange(400) / 80)
    clicks = np.convolve(strokes, ring)[: len(speech)]
    return _mixed(speech, sum(part / np.linalg.norm(part) for part in (hum, fan, clicks)))


def talkers(speech: np.ndarray, voices: list[Utterance], random: np.random.Generator) -> bytes:
    background = np.zeros(len(speech))
    for row in random.choice(len(voices), 4, replace=False):
        voice = listen(voices[row].audio, 30).samples
        background += np.resize(np.roll(voice, random.integers(len(voice))), len(speech)) / np.std(voice)
    return _mixed(speech, background)


def manifest_under(condition: str, clips: list[Utterance], voices: list[Utterance], work: Path) -> Path:
    """Write the clips under a condition, unless they are there from another run, and return their manifest."""
    rows = []
    for clip in clips:
        path = Path(clip.audio) if condition == "clean" else work / f"{clip.digest}-{condition}.wav"
        if not path.exists():
            speech = listen(clip.audio, 30).samples
            random = np.random.default_rng(int(clip.digest, 16))
            if condition == "codec":
                path.write_bytes(codec(speech))
            else:
                path.write_bytes(office(speech, random) if condition == "office" else talkers(speech, voices, random))
        rows.append(replace(clip, audio=str(path)))
    write_manifest(rows, work / f"{condition}.csv", overwrite=True)
    return work / f"{condition}.csv"


def measure(location: str, voices: list[Utterance], every: int, work: Path) -> dict[str, Any]:
    run = RunFolder.open(location)
    test = in_split(run.utterances, "test")
    sample = [clip for clip in test if int(clip.digest, 16) % every == 0]
    first_answer = [probe for probe in run.probes.checkpoints() if not run.spec_of(run.trial(probe.trial)).train.copies]
    corrected = [probe for probe in first_answer if run.trial(probe.trial).role == "head"]
    results = Results(run)
    models = {
        "choice": results.chosen.name,
        "erm": results.front.baseline(results.chosen).name,
        "without_copies": max(corrected, key=lambda probe: probe.score).name,
    }
    found: dict[str, Any] = {}
    for name, checkpoint in models.items():

        def evaluate(condition: str, clips: list[Utterance], checkpoint: str = checkpoint) -> dict[str, Any]:
            manifest = manifest_under(condition, clips, voices, work)
            return workflows.evaluate(location, manifest, checkpoint=checkpoint, class_mix="observed")

        whole = evaluate("clean", test)
        figures = {"wf1": whole["wf1"], "gap": whole["gap"], "calibration_error": whole["calibration"]["all"]["error"]}
        if name != "erm":
            clean = evaluate("clean", sample)["wf1"]
            for condition in CONDITIONS:
                result = evaluate(condition, sample)
                figures[f"{condition}_loss"] = clean - result["wf1"]
                figures[f"{condition}_calibration_error"] = result["calibration"]["all"]["error"]
        found[name] = figures
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--voices", type=Path, required=True, help="A manifest of another corpus.")
    parser.add_argument("--every", type=int, default=6)
    parser.add_argument("--work", type=Path, help="A folder that keeps the altered clips.")
    given = parser.parse_args()
    voices = read_manifest(given.voices)
    with tempfile.TemporaryDirectory() as scratch:
        work = (given.work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        runs = {run: measure(run, voices, given.every, work) for run in given.runs}
    means = {
        model: {key: round(float(np.mean([run[model][key] for run in runs.values()])), 1) for key in figures}
        for model, figures in runs[given.runs[0]].items()
    }
    print(json.dumps({"runs": runs, "means": means}, indent=1))


if __name__ == "__main__":
    main()
