"""Synthetic speech, and sounds that are none."""

import functools
import io
import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy import signal
from scipy.io import wavfile

from tests.support.corpus import write_csv, write_wav
from tests.support.tiny_models import WORDS

RATE, WHISPERS = 16000, (12, 13)
_SENTENCES = ("The train leaves at nine.", "We will meet on Monday.", "He opened the window.")


@functools.cache
def _spoken():
    """In a process of its own, since eSpeak NG has one global state, which the audits and the demo use."""
    script = f"""
import pickle, sys
from raysearch.corpus.espeak import Espeak
from raysearch.corpus.synthetic import EMOTIONS
espeak, prosodies = Espeak(), list(EMOTIONS.values())
voices = enumerate(["f2", "m3", "m1"] * 4 + ["whisper", "whisperf"])
spoken = [espeak.speak({_SENTENCES}[n // 4 % 3], "en+" + voice, prosodies[n % 4]) for n, voice in voices]
pickle.dump(spoken, sys.stdout.buffer)
"""
    return pickle.loads(subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2]))


def speech(number=0):
    """Synthetic, over the faint noise of a room. There are 12 clips, and then the `WHISPERS`."""
    rate, samples = wavfile.read(io.BytesIO(_spoken()[number]))
    spoken = np.pad(signal.resample_poly(samples / 40000, RATE, rate), RATE // 5)
    return (spoken + np.random.default_rng(number).normal(0, 0.001, len(spoken))).astype(np.float32)


def write_spoken_corpus(folder):
    """The 12 clips, at other speeds for each speaker. A clip's label is its prosody."""
    rows = []
    for split, speakers in (("train", range(4)), ("dev", range(4, 6)), ("test", range(6, 18))):
        for speaker, number in itertools.product(speakers, range(12)):
            samples = signal.resample_poly(speech(number), 91 + 7 * speaker % 19, 100)
            path = write_wav(folder / f"{speaker}-{number}.wav", samples)
            gender = ("female", "male")[speaker % 2]
            rows.append(
                {"audio": path, "label": WORDS[number % 4], "gender": gender, "speaker": f"s{speaker}", "split": split}
            )
    return write_csv(folder / "manifest.csv", rows)


def joined(clips, pause):
    """The recording, and each clip's start and end in it, in seconds. `pause` is samples too."""
    ends = np.cumsum([len(pause) + len(clip) for clip in clips])
    spans = [((end - len(clip)) / RATE, end / RATE) for clip, end in zip(clips, ends, strict=True)]
    return np.concatenate([part for clip in clips for part in (pause, clip)], dtype=np.float32), spans


def other_sounds(seed, seconds):
    """By name, each with a peak of 1."""
    random, time = np.random.default_rng(seed), np.arange(size := round(seconds * RATE)) / RATE
    low, high = random.uniform(90, 400), np.exp(random.uniform(np.log(80), np.log(3000)))

    def sine(hertz):
        return np.sin(2 * np.pi * np.cumsum(np.broadcast_to(hertz, size)) / RATE)

    def noise(slope):
        spectrum = np.fft.rfft(random.normal(size=size))
        return np.fft.irfft(spectrum / np.fft.rfftfreq(size, 1 / RATE).clip(20) ** slope, size)

    notes = np.repeat(220 * 2 ** (random.integers(0, 12, size // 4000 + 1) / 12), 4000)[:size]
    sounds = {
        "white noise": noise(0),
        "pink noise": noise(0.5),
        "brown noise": noise(1),
        "gusts": noise(0.5) * (1 + sine(4)) ** 2,
        "clicks": (random.random(size) < 5 / RATE) + 1e-4 * noise(0),
        "tone": sine(high),
        "beeps": sine(high) * (time % 0.5 < 0.25),
        "hum": sum(sine(50 * partial) / partial for partial in range(1, 8)),
        "square wave": signal.square(2 * np.pi * low * time),
        "sweep": signal.chirp(time, low, seconds, random.uniform(1000, 6000)),
        "siren": sine(700 + 300 * sine(1)),
        "key tones": (sine(697) + sine(1209)) * (time % 0.3 < 0.15),
        "ringing": (sine(440) + sine(480)) * (time % 2 < 1),
        "chord": sine(low) + sine(1.26 * low) + sine(1.5 * low),
        "melody": sum(sine(partial * notes) / partial**1.5 for partial in range(1, 6)) * np.exp(-6 * (time % 0.25)),
    }
    return {name: (sound / np.abs(sound).max()).astype(np.float32) for name, sound in sounds.items()}
