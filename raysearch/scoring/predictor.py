"""Labels for audio, from a model that stays in memory."""

import functools
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.corpus.answers import PROBABILITY
from raysearch.corpus.given_audio import audio_files
from raysearch.corpus.moved_paths import in_any_case
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError, some
from raysearch.features.audio import channel_count
from raysearch.progress import OnProgress, ignore
from raysearch.scoring.answering import Answer, Answerer, Segment
from raysearch.scoring.label_subset import LabelSubset
from raysearch.scoring.model_loading import SpeechModel, require_transcripts
from raysearch.scoring.onnx_probe import OnnxProbe


class Predictor:
    """A model that stays in memory. `raysearch.load` makes one.

    Attributes:
        labels: The labels that the model chooses from.
        checkpoint: The name of its checkpoint, or None for a bare backbone.
    """

    def __init__(
        self,
        model: SpeechModel,
        on_progress: OnProgress = ignore,
        each_channel: bool = False,
        labels: Sequence[str] = (),
    ) -> None:
        if model.labels is None:
            raise UserError("A bare backbone needs labels to choose from. Add --set 'data.labels=[anger, joy]'.")
        self._subset = LabelSubset(model.labels, labels)
        self.labels = self._subset.labels
        self.checkpoint = model.checkpoint
        self._spec = model.spec
        self._answerer = _answerer_for(model, model.labels, on_progress)
        self._each_channel = each_channel

    def predict(
        self,
        audio: Any,
        transcripts: str | Sequence[str] = (),
        *,
        rate: int | None = None,
        max_seconds: float = math.inf,
        each_channel: bool | None = None,
    ) -> list[dict[str, Any]]:
        """Label recordings. A long one is cut into windows, whose scores are joined.

        Args:
            audio: A path, a folder, a file's bytes, an open file, an array of samples, an (array, rate) pair, or a
                list of any of these.
            transcripts: One transcript for each recording, if the model is multimodal. One that reads words with a
                probe makes those that are missing or blank.
            rate: The sample rate of any bare array in `audio`.
            max_seconds: A longer recording gets no label, and is not decoded to its end. This is not the spec's
                `data.max_seconds`, which limits a window.
            each_channel: Whether every channel of a recording gets a result of its own. If not, the channels are
                mixed. The default is what `load` was given.

        Returns:
            A dictionary for each recording, or for each channel. It has the name of the `audio`, the `label`, each
                label's `probabilities`, the `segments` with their times and labels, the `channel`, and whether mixed
                channels held `different_voices`. If Whisper made the words that the model read, `transcript` has
                them. `problem` says what was wrong, if anything. A recording that cannot be labelled has None as its
                label.

        Raises:
            UserError: No audio was given, none of the paths can be read, or the transcripts are missing or too few
                or many.
        """
        if each_channel is None:
            each_channel = self._each_channel
        with tempfile.TemporaryDirectory() as scratch:
            files = audio_files(audio, rate, Path(scratch))
            recordings = self._recordings(files, transcripts)
            if each_channel:
                recordings = [channel for recording in recordings for channel in self._channels_of(recording)]
            answers = self._answerer.answers(recordings, max_seconds)
        _require_usable_audio(recordings, answers, scratch)
        return [self._result(recording, answer) for recording, answer in zip(recordings, answers, strict=True)]

    def _channels_of(self, recording: Utterance) -> list[Utterance]:
        file = in_any_case(Path(recording.audio)) or recording.audio
        count = max(channel_count(str(file)), 1)
        if count > 1 and self._spec.model.reads_words:  # the call's transcript has the words of both sides
            recording = replace(recording, transcript="")
        return [replace(recording, mix=channel) for channel in range(count)]

    def _result(self, recording: Utterance, answer: Answer) -> dict[str, Any]:
        return {
            "audio": recording.id,
            **self._labelled(answer.scores),
            "problem": answer.problem,
            "segments": [self._segment(segment) for segment in answer.segments],
            "channel": recording.channel,
            "different_voices": answer.has_different_voices,
            "transcript": _made_transcript(answer),
        }

    def _labelled(self, scores: np.ndarray | None) -> dict[str, Any]:
        if scores is None:
            return {"label": None, "probabilities": None}
        scores = self._subset.scores(scores)
        shares = np.exp(scores - np.logaddexp.reduce(scores))  # importing SciPy's softmax would delay the first answer
        probabilities = dict(zip(self.labels, shares.tolist(), strict=True))
        return {"label": self.labels[scores.argmax()], "probabilities": probabilities}

    def _segment(self, segment: Segment) -> dict[str, Any]:
        return {"start": round(segment.start, 3), "end": round(segment.end, 3)} | self._labelled(segment.scores)

    def _recordings(self, files: list[tuple[str, str]], transcripts: str | Sequence[str]) -> list[Utterance]:
        texts = [transcripts] if isinstance(transcripts, str) else list(transcripts)
        if texts and len(texts) != len(files):
            raise UserError(f"Got {len(texts)} transcripts for {len(files)} audio files. Give one for each.")
        recordings = [
            Utterance(name, path, "", transcript=" ".join(text.split()))
            for (name, path), text in zip(files, texts or [""] * len(files), strict=True)
        ]
        require_transcripts(self._spec, recordings, "Give --transcript for each file")
        return recordings


def _answerer_for(model: SpeechModel, labels: Sequence[str], on_progress: OnProgress) -> Answerer:
    """Load the model on its runtime. Both runtimes are given their windows by the same `Answerer`."""
    if model.onnx_export:
        probe = OnnxProbe(model.onnx_export)
        return Answerer(model.spec, probe.scores_of_samples, on_progress, detector=probe.detector)
    from raysearch.training.inference import Scorer

    scorer = Scorer(model.spec, labels, on_progress, is_resident=True)
    scorer.engine(model.adapter)
    score = functools.partial(scorer.scores_of_samples, adapter=model.adapter)
    return Answerer(model.spec.model_copy(update={"data": scorer.data}), score, on_progress, scorer.transcribe)


def _made_transcript(answer: Answer) -> str | None:
    if not answer.is_transcribed:
        return None
    return " ".join(segment.transcript for segment in answer.segments if segment.transcript)


def _require_usable_audio(recordings: Sequence[Utterance], answers: Sequence[Answer], scratch: str) -> None:
    """Raise a UserError if only paths were given and none could be read, which suggests a mistake in the paths."""
    faults = []
    for recording, answer in zip(recordings, answers, strict=True):
        if answer.is_read or recording.audio.startswith(scratch):
            return
        faults.append(f"{recording.id} is {answer.problem}")
    raise UserError(f"No usable audio: {some(faults, 3) or 'none was given'}.")


def as_columns(results: Sequence[dict[str, Any]], labels: Sequence[str]) -> dict[str, list[Any]]:
    """Return the results as a table's columns.

    Each recording has a row. One that was cut is followed by a row for each `segment`, counted from 1.
    """
    rows = []
    for result in results:
        name = result["audio"].encode(errors="backslashreplace").decode()  # a file's name need not be Unicode
        segments = result["segments"]
        span = {"start": segments[0]["start"], "end": segments[-1]["end"]} if segments else {}
        source = {"audio": name, "channel": result["channel"]}
        rows.append(result | span | source)
        if len(segments) > 1:
            rows += [segment | source | {"segment": number} for number, segment in enumerate(segments, 1)]
    names = ["audio", "segment", "start", "end", "label", "problem"]
    if any(result["channel"] is not None for result in results):
        names.insert(1, "channel")
    if any(result["transcript"] is not None for result in results):
        names.append("transcript")
    columns = {name: [row.get(name) for row in rows] for name in names}
    for label in labels:
        columns[PROBABILITY + label] = [(row["probabilities"] or {}).get(label) for row in rows]
    return columns
