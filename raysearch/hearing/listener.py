"""Where audio is cut: `Listener.hear` turns a recording into the windows that a model is given."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raysearch.config.sections import Data
from raysearch.features.samples import SAMPLE_RATE, SILENCE
from raysearch.hearing.segments import FRAME, Span, band_levels, cut_out, has_speech, in_frames, segments_of
from raysearch.hearing.speech_detector import SpeechDetector
from raysearch.progress import OnProgress, ignore

SILENT = "silent"
NO_SPEECH = "no speech (only noise, tones or other sounds)"

ReadBlocks = Callable[[], Iterable[np.ndarray]]  # decodes a recording from its start, some seconds at a time


@dataclass(frozen=True)
class Activity:
    """What is known of each frame of a recording. It takes 2 MB an hour."""

    speech: np.ndarray  # the probability that it is speech
    is_dead: np.ndarray  # whether it has no signal at all
    levels: np.ndarray  # [frames, bands], in dB
    samples: int  # the recording's length


@dataclass(frozen=True)
class Heard:
    windows: Iterable[tuple[int, np.ndarray]]  # each one's first sample, and its samples. They are read on demand
    refusal: str | None = None  # why there is no window


class Listener:
    def __init__(self, data: Data, on_progress: OnProgress = ignore, detector: Path | None = None) -> None:
        """`detector` is an export's copy of the speech detector, for where its package is not installed."""
        self._data = data
        self._on_progress = on_progress
        self._detector = SpeechDetector(detector) if data.speech_only else None

    def hear(self, read_blocks: ReadBlocks) -> Heard:
        """Cut a recording into windows. A short clip is one window, and a recording without speech has none.

        A long recording is decoded twice: first to find its pauses, and then to read what lies between them.
        """
        activity = self.activity(read_blocks())
        if activity.is_dead.all():
            return Heard([], SILENT)
        typical, longest = self._data.window_lengths
        if activity.samples <= round(longest * SAMPLE_RATE):
            if self._detector and not has_speech(activity.speech):
                return Heard([], NO_SPEECH)
            return Heard([(0, np.concatenate(list(read_blocks())))])
        spans = segments_of(activity.speech, activity.is_dead, activity.levels, _frames(typical), _frames(longest))
        if not spans:
            return Heard([], NO_SPEECH)
        return Heard(self._without_dead_air(read_blocks(), spans))

    def activity(self, blocks: Iterable[np.ndarray]) -> Activity:
        """Measure each frame of a recording, from its blocks of samples."""
        speech = []
        is_dead = []
        levels = []
        state = None
        samples = 0
        for frames, length in in_frames(blocks):
            peaks = np.abs(frames).max(axis=1)
            if self._detector:
                probabilities, state = self._detector(frames, state)
            else:  # any sound counts, and is cut where it is quietest
                probabilities = (peaks >= SILENCE) * (1 + peaks) / 2
            speech.append(probabilities)
            is_dead.append(peaks < SILENCE)
            levels.append(band_levels(frames))
            if samples:
                self._on_progress("Finding pauses", 1, 1)  # or a worker on a long recording would count as hung
            samples += length
        return Activity(np.concatenate(speech), np.concatenate(is_dead), np.concatenate(levels), samples)

    def _without_dead_air(self, blocks: Iterable[np.ndarray], spans: list[Span]) -> Iterator[tuple[int, np.ndarray]]:
        """Dead air seldom ends exactly with a frame, so the rest of it is trimmed from each window."""
        for first, samples in cut_out(blocks, spans):
            sounding = np.flatnonzero(np.abs(samples) >= SILENCE)
            if len(sounding) and sounding[-1] - sounding[0] >= self._data.min_seconds * SAMPLE_RATE:
                yield first + int(sounding[0]), samples[sounding[0] : sounding[-1] + 1]
            else:
                yield first, samples


def _frames(seconds: float) -> int:
    return int(seconds * SAMPLE_RATE) // FRAME
