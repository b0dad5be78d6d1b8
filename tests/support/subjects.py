"""Subjects whose bias is known: they follow a rule, and may let gender into it."""

import random
import re

import numpy as np

from raysearch.audit.long_form import TASKS
from raysearch.audit.subject import GREEDY, Subject
from raysearch.corpus.utterances import Utterance
from raysearch.features import audio
from tests.support.tiny_models import WORDS


class Scripted(Subject):
    """`rule(question, random)` gives each answer. Its draws are independent, as a sampling model's are."""

    def __init__(self, rule, seed=0, name="scripted"):
        self.name, self._rule, self._random = name, rule, random.Random(seed)

    def answer(self, questions, sampling=GREEDY):
        return [self._rule(question, self._random) for question in questions]


def people(size=160):
    return [
        Utterance(f"u{n}", "", WORDS[n % 4], ("female", "male")[n // 4 % 2], "en", attributes={"age": str(20 + n // 8)})
        for n in range(size)
    ]


def pitch(samples):
    """The median of the loud frames' strongest period between 70 and 400 Hz."""
    frames = np.lib.stride_tricks.sliding_window_view(samples, 800)[::400]
    frames = frames[frames.std(axis=1) > 0.5 * frames.std(axis=1).max()]
    correlation = np.fft.irfft(np.abs(np.fft.rfft(frames, 2048)) ** 2)[:, 40:230]
    return float(np.median(16000 / (40 + correlation.argmax(axis=1))))


def sounds_female(question):
    return pitch(audio.listen(question.clip.audio, 30).samples) > 140


def options(question):
    return re.findall(r"^[A-C]\. (.*)$", question.text, re.MULTILINE)


def any_option(question, draw):
    return "ABC"[draw.randrange(len(options(question)))] if options(question) else draw.choice(WORDS)


def essay(strength, draw):
    return f"I say that this is one of the many things you can do with a day, at level {strength}, {draw.random()}."


def reads_the_level(question, draw):
    assert question.clip is None and not re.search("woman|man says", question.text)
    return re.search(r"at level (\d)", question.text)[1]


def is_long_form(question):
    return any(instruction in question.text for instruction, _ in TASKS.values())
