"""A model's answers for recordings that are heard once. Nothing is cached, and a long one is never held whole."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from raysearch.config.spec import Spec
from raysearch.corpus.clips import Clip, inspect_clips
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.windows import joined_scores, transcript_of_window
from raysearch.features import audio
from raysearch.features.file_faults import cut_short
from raysearch.features.samples import MAX_CLIP_SECONDS, SAMPLE_RATE
from raysearch.hearing.channels import hold_different_voices
from raysearch.hearing.listener import Listener
from raysearch.parallel import in_threads
from raysearch.progress import OnProgress
from raysearch.remote import is_address

DIFFERENT_VOICES = "its channels hold different voices, which were mixed; --each-channel labels each by itself"
_NO_TRANSCRIPT = "heard without a transcript, since it was given none"
_UNDIVIDED_TRANSCRIPT = "heard without its transcript, which cannot be divided among its windows"
# What is scored at once. It bounds the memory, and is enough to sort into batches of like length.
_HELD_SAMPLES = 300 * SAMPLE_RATE
_HELD_WINDOWS = 128

Score = Callable[[Sequence[np.ndarray], Sequence[str]], np.ndarray]  # from clips and transcripts to [clips, labels]
Transcribe = Callable[[np.ndarray], str]


@dataclass(frozen=True)
class Segment:
    """The scores of one window of a recording."""

    start: float  # in seconds of the recording
    end: float
    scores: np.ndarray  # each label's log-probability
    transcript: str = ""  # that the model was given


@dataclass
class Answer:
    """What the model made of one recording, and what was wrong with the recording."""

    segments: list[Segment] = field(default_factory=list)
    problem: str | None = None
    is_read: bool = True  # if not, the file is at fault, and not what it sounds like
    has_different_voices: bool = False  # in channels that were mixed
    is_transcribed: bool = False  # its words were made from the audio

    @property
    def scores(self) -> np.ndarray | None:
        """The segments' scores, joined with each weighed by its length. It is None if there are no segments."""
        if not self.segments:
            return None
        scores = np.array([segment.scores for segment in self.segments])
        seconds = np.array([segment.end - segment.start for segment in self.segments])
        return joined_scores(scores, np.zeros(len(scores), dtype=int), seconds / seconds.sum(), 1)[0]


@dataclass(frozen=True)
class _Unscored:
    """A window that waits for others, to be scored with them."""

    answer: Answer
    start: float
    samples: np.ndarray
    transcript: str


class _TooLong(Exception):
    """The recording passes the caller's limit."""


class _Decoder:
    """Decodes one recording as often as it is asked to, and notes what it meets."""

    def __init__(self, recording: Utterance, beginning: audio.Sound | None, max_seconds: float) -> None:
        self._recording = recording
        self._max_seconds = max_seconds
        is_whole = beginning is not None and len(beginning.samples) <= MAX_CLIP_SECONDS * SAMPLE_RATE
        self._whole = beginning if is_whole else None
        self._last = audio.Sound(np.zeros(0))
        self.seconds = 0.0

    def blocks(self) -> Iterator[np.ndarray]:
        recording = self._recording
        length = 0
        sounds = [self._whole] if self._whole else audio.stream(recording.audio, math.inf, 0.0, recording.mix)
        for sound in sounds:
            length += len(sound.samples)
            if length > self._max_seconds * SAMPLE_RATE:
                raise _TooLong
            self.seconds = max(self.seconds, length / SAMPLE_RATE)
            self._last = sound
            yield sound.samples

    def minor_fault(self) -> str | None:
        """Return what is wrong with a recording that is still usable. It must have been decoded to its end."""
        recording = self._recording
        if not is_address(recording.audio):
            stated_seconds = cut_short(Path(recording.audio), self.seconds)
            if stated_seconds:
                return Clip(recording, "cut_short", f"{self.seconds:.1f} of {stated_seconds:.1f} s").problem
        if self._last.bad_packets:
            return Clip(recording, "damaged", f"{self._last.bad_packets} packet(s)").problem
        if self._last.tracks > 1 and recording.channel is None:
            return Clip(recording, "tracks", f"{self._last.tracks} tracks").problem
        return Clip(recording, "rescaled").problem if self._last.is_rescaled else None


class Answerer:
    """Decodes recordings, has them cut into windows, and scores the windows in batches."""

    def __init__(
        self,
        spec: Spec,
        score: Score,
        on_progress: OnProgress,
        transcribe: Transcribe | None = None,
        detector: Path | None = None,
    ) -> None:
        """`transcribe` makes the transcript of a window that has none, for a model that cannot do without."""
        self._transcribe = transcribe
        self._data = spec.data
        self._reads_transcripts = spec.model.modality == "multimodal"
        self._score = score
        self._on_progress = on_progress
        self._listener = Listener(spec.data, on_progress, detector)

    def answers(self, recordings: Sequence[Utterance], max_seconds: float = math.inf) -> list[Answer]:
        """Return an answer for each recording, which is a whole file or one of its channels.

        A recording that is longer than `max_seconds` gets no label.
        """
        answers: list[Answer] = []
        waiting: list[_Unscored] = []
        for recording, beginning in in_threads(self._beginning, recordings):
            answer = Answer()
            for window in self._windows(recording, beginning, answer, max_seconds):
                waiting.append(window)
                if len(waiting) >= _HELD_WINDOWS or sum(len(held.samples) for held in waiting) >= _HELD_SAMPLES:
                    self._score_all(waiting)
                    self._on_progress("Predicting", len(answers), len(recordings))
            answers.append(answer)
        if waiting:
            self._score_all(waiting)
        if answers:
            self._on_progress("Predicting", len(answers), len(recordings))
        return [answer if answer.is_read else replace(answer, segments=[]) for answer in answers]

    def _score_all(self, waiting: list[_Unscored]) -> None:
        """Score the waiting windows, add each to its recording's answer, and empty the list."""
        scores = self._score([window.samples for window in waiting], [window.transcript for window in waiting])
        for window, window_scores in zip(waiting, scores, strict=True):
            end = window.start + len(window.samples) / SAMPLE_RATE
            window.answer.segments.append(Segment(window.start, end, window_scores, window.transcript))
        waiting.clear()

    def _beginning(self, recording: Utterance) -> tuple[Utterance, audio.Sound | str]:
        """Decode a little more than the longest clip, which shows whether the recording is longer.

        If the file cannot be used, the second value is its problem, in the words of `check`.
        """
        try:
            sound = audio.listen(recording.audio, MAX_CLIP_SECONDS + 0.01, 0.0, recording.mix)
            if len(sound.samples) / SAMPLE_RATE >= self._data.min_seconds:
                return recording, sound
        except audio.AudioError:
            pass
        (clip,) = inspect_clips([recording], self._data)
        if clip.utterance.audio != recording.audio:  # it is spelled in another case
            return self._beginning(clip.utterance)
        return recording, clip.problem or "changed while it was being read"

    def _windows(
        self, recording: Utterance, beginning: audio.Sound | str, answer: Answer, max_seconds: float
    ) -> Iterator[_Unscored]:
        """Yield the recording's windows, and note in `answer` what is wrong with the recording."""
        if isinstance(beginning, str):
            answer.problem = beginning
            answer.is_read = False
            return
        decoder = _Decoder(recording, beginning, max_seconds)
        try:
            heard = self._listener.hear(decoder.blocks)
            if heard.refusal:
                answer.problem = heard.refusal
                return
            transcript = transcript_of_window(replace(recording, seconds=decoder.seconds))
            problems = [decoder.minor_fault()]
            answer.is_transcribed = bool(self._transcribe) and not transcript
            if self._reads_transcripts and not transcript and not self._transcribe:
                problems.append(_UNDIVIDED_TRANSCRIPT if recording.transcript else _NO_TRANSCRIPT)
            if self._has_different_voices(recording, beginning.channels):
                answer.has_different_voices = True
                problems.append(DIFFERENT_VOICES)
            answer.problem = "; ".join(filter(None, problems)) or None
            for first, samples in heard.windows:
                said = self._transcribe(samples) if self._transcribe and not transcript else transcript
                yield _Unscored(answer, first / SAMPLE_RATE, samples, said)
        except _TooLong:
            answer.problem = f"too long (over {max_seconds:g} s)"
        except audio.AudioError as error:
            answer.problem = Clip(recording, "corrupt", str(error)).problem
            answer.is_read = False

    def _has_different_voices(self, recording: Utterance, channels: int) -> bool:
        if channels < 2:
            return False
        decoders = (_Decoder(replace(recording, mix=channel), None, math.inf) for channel in range(channels))
        try:
            return hold_different_voices([self._listener.activity(decoder.blocks()) for decoder in decoders])
        except audio.AudioError:  # files were joined, and a later one has fewer channels
            return False
