"""A model's answer for any recording: a clip is heard as it is, a long one in stretches, and noise not at all."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.special import log_softmax, logsumexp

from raysearch.config.spec import Spec
from raysearch.corpus.clips import SILENCE, Clip, inspect_clips
from raysearch.corpus.utterances import Utterance
from raysearch.features import audio
from raysearch.features.decoded import read_clip
from raysearch.features.file_faults import cut_short
from raysearch.features.samples import SAMPLE_RATE, Mix
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress
from raysearch.remote import is_address
from raysearch.scoring.speech_detector import SpeechDetector
from raysearch.scoring.stretches import FRAME, band_levels, cut_out, has_speech, in_frames, stretches_of

SILENT, NO_SPEECH = "silent", "no speech (only noise, tones or other sounds)"
_NO_TRANSCRIPT = "heard without its transcript, which cannot be divided among its stretches"
# What is scored at once. It bounds the memory, and is enough to sort into batches of like length.
_HELD_SAMPLES, _HELD_STRETCHES = 300 * SAMPLE_RATE, 128

Score = Callable[[Sequence[np.ndarray], Sequence[str]], np.ndarray]  # from clips and transcripts to [clips, labels]


@dataclass(frozen=True)
class Segment:
    start: float  # in seconds of the recording
    end: float
    scores: np.ndarray  # each label's log-probability


@dataclass
class Answer:
    segments: list[Segment] = field(default_factory=list)
    problem: str | None = None
    is_read: bool = True  # if not, the file is at fault, and not what it sounds like

    @property
    def scores(self) -> np.ndarray | None:
        """Of the mean of the segments' probabilities, each weighted by its length."""
        if len(self.segments) <= 1:
            return self.segments[0].scores if self.segments else None
        lengths = np.array([[own.end - own.start] for own in self.segments])
        return logsumexp(log_softmax([own.scores for own in self.segments], axis=1), axis=0, b=lengths / lengths.sum())


class Listener:
    def __init__(self, spec: Spec, window_seconds: float, on_progress: OnProgress) -> None:
        """`window_seconds` is the most that the model takes at once."""
        self._data, self._on_progress = spec.data, on_progress
        self._reads = spec.model.modality == "multimodal"
        self.window = min(window_seconds, spec.data.max_seconds)
        self._detector = SpeechDetector() if spec.data.speech_only else None

    def _refusal(self, samples: np.ndarray) -> str | None:
        """Why a clip gets no label."""
        if np.abs(samples).max() < SILENCE:
            return SILENT
        if self._detector and not has_speech(self._detector(np.concatenate([*in_frames([samples])]))[0]):
            return NO_SPEECH
        return None

    def lack_speech(self, clips: Sequence[Utterance]) -> list[bool]:
        """Of clips that the check has passed."""
        found: list[bool] = []
        for samples in in_threads(read_clip, clips if self._detector else []):
            found.append(bool(self._refusal(samples)))
            self._on_progress("Listening for speech", len(found), len(clips))
        return found or [False] * len(clips)

    def answers(self, recordings: Sequence[Utterance], score: Score, max_seconds: float = math.inf) -> list[Answer]:
        """A recording of more than `max_seconds` gets none."""
        answers, held = list[Answer](), list[tuple[Answer, float, np.ndarray, str]]()

        def score_held() -> None:
            _, _, clips, transcripts = zip(*held, strict=True)
            for (answer, start, samples, _), scores in zip(held, score(clips, transcripts), strict=True):
                answer.segments.append(Segment(start, start + len(samples) / SAMPLE_RATE, scores))
            held.clear()
            self._on_progress("Predicting", len(answers) - 1, len(recordings))

        for recording, beginning in in_threads(self._beginning, recordings):
            answers.append(answer := Answer())
            for start, samples, text in self._stretches(recording, beginning, answer, max_seconds):
                held.append((answer, recording.start + start / SAMPLE_RATE, samples, text))
                if len(held) >= _HELD_STRETCHES or sum(len(own[2]) for own in held) >= _HELD_SAMPLES:
                    score_held()
        if held:
            score_held()
        if answers:
            self._on_progress("Predicting", len(answers), len(recordings))
        return [answer if answer.is_read else replace(answer, segments=[]) for answer in answers]

    def _beginning(self, recording: Utterance) -> tuple[Utterance, audio.Sound | str]:
        """A little more than the model takes at once; or what is wrong with the file, in the check's words."""
        try:
            sound = audio.listen(recording.audio, min(_length(recording), self.window + 0.01), *_where(recording))
            if len(sound.samples) / SAMPLE_RATE >= self._data.min_seconds:
                return recording, sound
        except audio.AudioError:
            pass
        (clip,) = inspect_clips([recording], self._data)
        if clip.utterance.audio != recording.audio:  # it is spelled in another case
            return self._beginning(clip.utterance)
        return recording, clip.problem or "changed while it was being read"

    def _stretches(
        self, recording: Utterance, beginning: audio.Sound | str, answer: Answer, max_seconds: float
    ) -> Iterator[tuple[int, np.ndarray, str]]:
        """Each one's first sample, samples and transcript. What is wrong goes into `answer`."""
        if isinstance(beginning, str):
            answer.problem, answer.is_read = beginning, False
        elif len(beginning.samples) <= round(min(self.window, max_seconds) * SAMPLE_RATE):
            refusal = self._refusal(beginning.samples)
            answer.problem = refusal or _blemish(recording, beginning, len(beginning.samples))
            if not refusal:
                yield 0, beginning.samples, recording.transcript
        else:
            try:
                yield from ((start, samples, "") for start, samples in self._cut(recording, answer, max_seconds))
            except audio.AudioError as error:
                answer.problem, answer.is_read = Clip(recording, "corrupt", str(error)).problem, False

    def _cut(self, recording: Utterance, answer: Answer, max_seconds: float) -> Iterator[tuple[int, np.ndarray]]:
        """It is decoded twice: to find the pauses, and then to hear what lies between them."""
        length, last = 0, audio.Sound(np.zeros(0))

        def blocks() -> Iterator[np.ndarray]:
            nonlocal length, last
            for sound in audio.stream(recording.audio, min(_length(recording), max_seconds + 1), *_where(recording)):
                length, last = length + len(sound.samples), sound
                yield sound.samples

        speech, is_dead, levels = self._activity(blocks())
        if length > max_seconds * SAMPLE_RATE:
            answer.problem = f"too long (over {max_seconds:g} s)"
            return
        if not (spans := stretches_of(speech, is_dead, levels, int(self.window * SAMPLE_RATE) // FRAME)):
            answer.problem = SILENT if is_dead.all() else NO_SPEECH
            return
        lacks_text = _NO_TRANSCRIPT if self._reads and recording.transcript else None
        answer.problem = "; ".join(filter(None, (_blemish(recording, last, length), lacks_text))) or None
        for start, samples in cut_out(blocks(), spans):
            sounding = np.flatnonzero(np.abs(samples) >= SILENCE)  # dead air seldom ends with a frame
            if len(sounding) and sounding[-1] - sounding[0] >= self._data.min_seconds * SAMPLE_RATE:
                start, samples = start + int(sounding[0]), samples[sounding[0] : sounding[-1] + 1]
            yield start, samples

    def _activity(self, blocks: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each frame, the probability of speech, whether there is no signal, and the levels: 2 MB an hour."""
        speech, is_dead, levels, state = [], [], [], None
        for frames in in_frames(blocks):
            peaks = np.abs(frames).max(axis=1)
            if self._detector:
                found, state = self._detector(frames, state)
            else:  # any sound counts, and is cut where it is quietest
                found = (peaks >= SILENCE) * (1 + peaks) / 2
            speech.append(found)
            is_dead.append(peaks < SILENCE)
            levels.append(band_levels(frames))
            self._on_progress("Finding pauses", 1, 1)
        return np.concatenate(speech), np.concatenate(is_dead), np.concatenate(levels)


def _length(recording: Utterance) -> float:
    return math.inf if recording.end is None else recording.end - recording.start


def _where(recording: Utterance) -> tuple[float, Mix | int | None]:
    return recording.start, recording.mix


def _blemish(recording: Utterance, sound: audio.Sound, length: int) -> str | None:
    """What is wrong with a recording that is heard all the same. It has `length` samples, and ends in that `sound`."""
    end, is_whole_file = recording.start + length / SAMPLE_RATE, recording.end is None
    if is_whole_file and not is_address(recording.audio) and (stated := cut_short(Path(recording.audio), end)):
        return Clip(recording, "cut_short", f"{end:.1f} of {stated:.1f} s").problem
    if sound.bad_packets:
        return Clip(recording, "damaged", f"{sound.bad_packets} packet(s)").problem
    return Clip(recording, "rescaled" * sound.is_rescaled).problem
