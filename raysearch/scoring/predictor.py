"""Labels for audio, from a model that stays in memory."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scipy.special import softmax

from raysearch.corpus.clips import Clip, inspect_clips
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError, some
from raysearch.features.given_audio import audio_files
from raysearch.progress import OnProgress, ignore
from raysearch.scoring.opening import SpeechModel, require_transcripts


class Predictor:
    """A model that stays in memory."""

    def __init__(self, model: SpeechModel, on_progress: OnProgress = ignore) -> None:
        if model.labels is None:
            raise UserError("A bare backbone needs labels to choose from. Add --set 'data.labels=[anger, joy]'.")
        from raysearch.training.inference import Scorer

        self.labels, self.checkpoint, self._model, self._on_progress = (
            model.labels,
            model.checkpoint,
            model,
            on_progress,
        )
        self._scorer = Scorer(model.spec, model.labels, on_progress, is_resident=True)
        self._scorer.engine(model.adapter)

    def predict(
        self, audio: Any, transcripts: str | Sequence[str] = (), *, rate: int | None = None
    ) -> list[dict[str, Any]]:
        """For each clip, its `label` and each label's probability; or, if it is unusable, None and the `problem`.

        `audio` is a path, a folder, an array of samples at `rate`, an (array, rate) pair, or a list of any of these.
        """
        with tempfile.TemporaryDirectory() as scratch:
            clips = self._clips(audio_files(audio, rate, Path(scratch)), transcripts)
            usable = [clip.utterance for clip in clips if clip.usable]
            scores = self._scorer.scores(self._scorer.examples(usable), self._model.adapter)
        rows, results = iter(scores), []
        for clip in clips:
            shares = dict(zip(self.labels, softmax(next(rows)).tolist(), strict=True)) if clip.usable else None
            label = max(shares, key=shares.__getitem__) if shares else None
            results.append(
                {"audio": clip.utterance.id, "label": label, "probabilities": shares, "problem": clip.problem}
            )
        return results

    def _clips(self, files: list[tuple[str, str]], transcripts: str | Sequence[str]) -> list[Clip]:
        texts = [transcripts] if isinstance(transcripts, str) else list(transcripts)
        if texts and len(texts) != len(files):
            raise UserError(f"Got {len(texts)} transcripts for {len(files)} audio files. Give one for each.")
        listed = [
            Utterance(name, place, "", transcript=" ".join(text.split()))
            for (name, place), text in zip(files, texts or [""] * len(files), strict=True)
        ]
        require_transcripts(self._model.spec, listed, "Give --transcript for each file")
        clips = inspect_clips(listed, self._model.spec.data, self._on_progress)
        if not any(clip.usable for clip in clips):
            faults = [f"{clip.utterance.id} is {clip.problem}" for clip in clips]
            raise UserError(f"No usable audio: {some(faults, 3) or 'none was given'}.")
        return clips
