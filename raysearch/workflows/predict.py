"""`predict`: labels for audio, from a model that is loaded once."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scipy.special import softmax

from raysearch.config.loading import Overrides
from raysearch.config.spec import Spec
from raysearch.data.clips import Clip, inspect_clips
from raysearch.data.given_audio import audio_files
from raysearch.data.utterances import Utterance
from raysearch.errors import UserError, some
from raysearch.progress import OnProgress, ignore
from raysearch.workflows.inputs import SpecSource
from raysearch.workflows.subjects import SpeechModel, open_model


def require_transcripts(spec: Spec, utterances: Sequence[Utterance], fix: str) -> None:
    if spec.model.modality == "multimodal" and not any(utterance.transcript for utterance in utterances):
        raise UserError(f"This model reads a transcript beside the audio. {fix}, or add --set model.modality=unimodal.")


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


def load(
    model: SpecSource,
    *,
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> Predictor:
    """From an exported folder, a run folder, or a spec, which stands for its bare backbone."""
    return Predictor(open_model(model, checkpoint, overrides, trust_code), on_progress)


def predict(
    model: SpecSource,
    audio: Any,
    transcripts: str | Sequence[str] = (),
    *,
    rate: int | None = None,
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> list[dict[str, Any]]:
    """`load`, and its `predict`."""
    loaded = Predictor(open_model(model, checkpoint, overrides, trust_code), on_progress)
    return loaded.predict(audio, transcripts, rate=rate)
