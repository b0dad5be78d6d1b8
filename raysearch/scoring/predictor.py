"""Labels for audio, from a model that stays in memory."""

import functools
import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from raysearch.corpus.predictions import PROBABILITY
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError, some
from raysearch.features.audio import channel_count
from raysearch.features.given_audio import audio_files
from raysearch.progress import OnProgress, ignore
from raysearch.scoring.model_loading import SpeechModel, require_transcripts

if TYPE_CHECKING:
    from raysearch.scoring.answering import Answer, Segment


class Predictor:
    """A model that stays in memory."""

    def __init__(self, model: SpeechModel, on_progress: OnProgress = ignore, each_channel: bool = False) -> None:
        if model.labels is None:
            raise UserError("A bare backbone needs labels to choose from. Add --set 'data.labels=[anger, joy]'.")
        from raysearch.scoring.answering import Answerer
        from raysearch.training.inference import Scorer

        self.labels, self.checkpoint, self._spec = model.labels, model.checkpoint, model.spec
        scorer = Scorer(model.spec, model.labels, on_progress, is_resident=True)
        scorer.engine(model.adapter)
        score = functools.partial(scorer.scores_of_samples, adapter=model.adapter)
        self._answerer = Answerer(model.spec.model_copy(update={"data": scorer.data}), score, on_progress)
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
        """For each recording its `label`, `probabilities` and `segments`; or no label, and the `problem`.

        `audio` is a path, a folder, a file's bytes, an open file, an array of samples at `rate`, an (array, rate) pair,
        or a list of any of these. A recording of more than `max_seconds` is turned away, and not decoded to its end.

        With `each_channel`, here or in `load`, every `channel` of a recording gets a result of its own. Otherwise the
        channels are mixed, and `different_voices` tells whether they hold different voices.
        """
        with tempfile.TemporaryDirectory() as scratch:
            recordings = self._recordings(audio_files(audio, rate, Path(scratch)), transcripts)
            if self._each_channel if each_channel is None else each_channel:
                recordings = [side for recording in recordings for side in _channels_of(recording)]
            answers = self._answerer.answers(recordings, max_seconds)
        pairs = list(zip(recordings, answers, strict=True))
        if not any(answer.is_read or own.audio.startswith(scratch) for own, answer in pairs):  # a mistake in the paths
            faults = [f"{own.id} is {answer.problem}" for own, answer in pairs]
            raise UserError(f"No usable audio: {some(faults, 3) or 'none was given'}.")
        return [self._result(recording, answer) for recording, answer in pairs]

    def _result(self, recording: Utterance, answer: "Answer") -> dict[str, Any]:
        return {
            "audio": recording.id,
            **self._labelled(answer.scores),
            "problem": answer.problem,
            "segments": [self._segment(segment) for segment in answer.segments],
            "channel": recording.channel,
            "different_voices": answer.has_different_voices,
        }

    def _labelled(self, scores: np.ndarray | None) -> dict[str, Any]:
        if scores is None:
            return {"label": None, "probabilities": None}
        shares = dict(zip(self.labels, softmax(scores).tolist(), strict=True))
        return {"label": self.labels[scores.argmax()], "probabilities": shares}

    def _segment(self, segment: "Segment") -> dict[str, Any]:
        return {"start": round(segment.start, 3), "end": round(segment.end, 3)} | self._labelled(segment.scores)

    def _recordings(self, files: list[tuple[str, str]], transcripts: str | Sequence[str]) -> list[Utterance]:
        texts = [transcripts] if isinstance(transcripts, str) else list(transcripts)
        if texts and len(texts) != len(files):
            raise UserError(f"Got {len(texts)} transcripts for {len(files)} audio files. Give one for each.")
        listed = [
            Utterance(name, place, "", transcript=" ".join(text.split()))
            for (name, place), text in zip(files, texts or [""] * len(files), strict=True)
        ]
        require_transcripts(self._spec, listed, "Give --transcript for each file")
        return listed


def _channels_of(recording: Utterance) -> list[Utterance]:
    return [replace(recording, mix=channel) for channel in range(channel_count(recording.audio))]


def as_columns(results: Sequence[dict[str, Any]], labels: Sequence[str]) -> dict[str, list[Any]]:
    """A row for each recording. One that was cut is followed by a row for each `segment`, counted from 1."""
    rows = []
    for result in results:
        name = result["audio"].encode(errors="backslashreplace").decode()  # a file's name need not be Unicode
        segments = result["segments"]
        span = {"start": segments[0]["start"], "end": segments[-1]["end"]} if segments else {}
        source = {"audio": name, "channel": result["channel"]}
        rows.append(result | span | source)
        if len(segments) > 1:
            rows += [own | source | {"segment": number} for number, own in enumerate(segments, 1)]
    names = ["audio", "segment", "start", "end", "label", "problem"]
    if any(result["channel"] is not None for result in results):
        names.insert(1, "channel")
    plain = {name: [row.get(name) for row in rows] for name in names}
    return plain | {PROBABILITY + own: [(row["probabilities"] or {}).get(own) for row in rows] for own in labels}
