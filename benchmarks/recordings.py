"""What `predict` makes of real recordings, and how fast.

python -m benchmarks.recordings turned-away MANIFEST [--group gender age_group]   the share of each group's clips
python -m benchmarks.recordings joined MODEL MANIFEST [--split test]   labels in a recording of 40 clips, and alone
python -m benchmarks.recordings lengths MODEL MANIFEST [--speakers 4]   accuracy on clips that are joined, by length
python -m benchmarks.recordings speed MODEL MANIFEST    seconds a clip, beside a fill of the feature cache
python -m benchmarks.recordings hour MODEL MANIFEST     the process' peak memory after five minutes, and after an hour
"""

import argparse
import itertools
import json
import os
import random
import resource
import tempfile
import time
import wave
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import raysearch
from raysearch.config.spec import Spec
from raysearch.corpus.check import check_clips
from raysearch.corpus.manifest import read_manifest
from raysearch.corpus.utterances import Utterance, in_split
from raysearch.features.audio import listen
from raysearch.features.cache import cache_root
from raysearch.features.decoded import decoding_once
from raysearch.features.samples import SAMPLE_RATE, wav_bytes
from raysearch.progress import ignore
from raysearch.scoring.model_loading import read_model

CLIPS = 40
JOINED_SECONDS = (5, 12, 29, 300)
PAUSES = {"1 s of silence": (1, 0), "0.3 s of silence": (0.3, 0), "1 s of noise at -60 dB": (1, 0.001)}


def turned_away(rows: list[Utterance], groups: list[str]) -> dict[str, Any]:
    from raysearch.scoring.answering import Answerer

    answers = Answerer(Spec(), lambda clips, _: np.zeros((len(clips), 2)), ignore).answers(rows)
    names = [["all", *(f"{column} {row.value(column)}" for column in ("split", "label", *groups))] for row in rows]
    refused = Counter(
        name for of_clip, answer in zip(names, answers, strict=True) if not answer.segments for name in of_clip
    )
    totals = sorted(Counter(name for of_clip in names for name in of_clip).items())
    return {name: f"{refused[name]} of {total} ({refused[name] / total:.2%})" for name, total in totals}


def joined(model: str, rows: list[Utterance], recordings: int = 5) -> dict[str, list[int]]:
    """In each recording, the clips whose most overlapping segment has the label that they get alone."""
    loaded, found = raysearch.load(model), {name: list[int]() for name in PAUSES}
    for seed in range(recordings):
        clips = [listen(row.audio, 30).samples for row in random.Random(seed).sample(rows, CLIPS)]
        alone = [row["label"] for row in loaded.predict(clips, rate=SAMPLE_RATE)]
        for name, (seconds, level) in PAUSES.items():
            pause = np.random.default_rng(seed).normal(0, level, round(seconds * SAMPLE_RATE))
            (whole,) = loaded.predict(
                np.concatenate([part for clip in clips for part in (pause, clip)]), rate=SAMPLE_RATE
            )
            end, same = 0.0, 0
            for clip, label in zip(clips, alone, strict=True):
                start, end = end + seconds, end + seconds + len(clip) / SAMPLE_RATE
                overlaps = [min(end, segment["end"]) - max(start, segment["start"]) for segment in whole["segments"]]
                same += max(overlaps) > 0 and whole["segments"][int(np.argmax(overlaps))]["label"] == label
            found[name].append(same)
    return found


def lengths(model: str, rows: list[Utterance]) -> dict[str, Any]:
    """Each speaker's clips of one emotion are joined to a length. It gives the share of right answers, in points."""
    loaded = raysearch.load(model)
    clips: dict[tuple[str, str], list[np.ndarray]] = {}
    for row in rows:
        clips.setdefault((row.speaker, row.label), []).append(listen(row.audio, 30).samples)
    alone = {key: [row["label"] for row in loaded.predict(same, rate=SAMPLE_RATE)] for key, same in clips.items()}
    found = {}
    for seconds, (name, pause) in itertools.product(JOINED_SECONDS, (("no pause", 0), ("pauses", 0.5))):
        right_joined, right_alone = [], []
        for (speaker, label), same in clips.items():
            for numbers in _parts_of_recordings([len(clip) / SAMPLE_RATE + pause for clip in same], seconds):
                parts = [np.pad(same[number], (0, round(pause * SAMPLE_RATE))) for number in numbers]
                right_joined.append(loaded.predict(np.concatenate(parts), rate=SAMPLE_RATE)[0]["label"] == label)
                right_alone.append(np.mean([alone[speaker, label][number] == label for number in numbers]))
        shares = {"joined": np.mean(right_joined), "alone": np.mean(right_alone)}
        found[f"{seconds} s, {name}"] = {key: round(100 * share, 1) for key, share in shares.items()}
    return found


def _parts_of_recordings(clip_seconds: list[float], seconds: float) -> list[list[int]]:
    """The clips of each recording. They come in turn, and again where one recording needs more than there are."""
    recordings: list[list[int]] = [[]]
    for count in itertools.count():
        recordings[-1].append(count % len(clip_seconds))
        if sum(clip_seconds[number] for number in recordings[-1]) >= seconds:
            if count + 1 >= len(clip_seconds):
                break
            recordings.append([])
    return recordings


def _timed(work: Callable[[], object]) -> np.ndarray:
    started = time.perf_counter(), time.process_time()
    work()
    return np.array([time.perf_counter(), time.process_time()]) - started


def speed(model: str, rows: list[Utterance]) -> dict[str, Any]:
    """Each figure is by the clock, and then in CPU time. Both sides have their encoder loaded, and take turns."""
    loaded: list[Any] = []
    load = _timed(lambda: loaded.append(raysearch.load(model)))
    import torch

    from raysearch.features.cache import FeatureCache
    from raysearch.model.backbones import backbone_for
    from raysearch.model.encoding import FrozenEncoder

    spec = read_model(model, None, (), False).spec
    backbone, rows = backbone_for(spec.model), random.Random(0).sample(rows, 150)
    encoder, identity = FrozenEncoder(backbone, torch.device("cpu")), backbone.encoder_identity()

    def fill(some: list[Utterance]) -> None:
        with decoding_once(cache_root()):
            FeatureCache(identity).fill(check_clips(some, spec.data).utterances, lambda: encoder)

    filling, predicting = np.zeros(2), np.zeros(2)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["RAYSEARCH_CACHE"] = cache
        for some in (rows[:50], rows[50:100], rows[100:]):
            filling += _timed(lambda some=some: fill(some)) / len(rows)
            predicting += _timed(lambda some=some: loaded[0].predict([row.audio for row in some])) / len(rows)
    single = _timed(lambda: [loaded[0].predict(row.audio) for row in rows[:20]]) / 20
    found = {"load": load, "fill": filling, "predict": predicting, "ratio": predicting / filling, "one clip": single}
    return {name: times.round(3).tolist() for name, times in found.items()}


def hour(model: str, rows: list[Utterance]) -> dict[str, Any]:
    loaded, draw, found = raysearch.load(model), random.Random(0), {}
    for minutes in (5, 60):
        with tempfile.TemporaryDirectory() as folder:
            with wave.open(path := f"{folder}/call.wav", "wb") as file:
                file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                while file.getnframes() < 60 * minutes * SAMPLE_RATE:
                    samples = np.pad(listen(draw.choice(rows).audio, 30).samples, (0, SAMPLE_RATE))
                    file.writeframes(wav_bytes(samples)[44:])
            started, (whole,) = time.process_time(), loaded.predict(path)
        found[f"{minutes} minutes"] = {
            "segments": len(whole["segments"]),
            "CPU seconds": round(time.process_time() - started),
            "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        }
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["turned-away", "joined", "lengths", "speed", "hour"])
    parser.add_argument("model", nargs="?")
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--group", nargs="+", default=["gender"])
    parser.add_argument("--split", default="test")
    parser.add_argument("--speakers", type=int, help="Take only the first so many.")
    given = parser.parse_args()
    rows = read_manifest(given.manifest)
    if given.what == "turned-away":
        found = turned_away(rows, given.group)
    else:
        rows = in_split(rows, given.split)
        speakers = sorted({row.speaker for row in rows})[: given.speakers]
        measure = {"joined": joined, "lengths": lengths, "speed": speed, "hour": hour}[given.what]
        found = measure(given.model, [row for row in rows if row.speaker in speakers])
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
