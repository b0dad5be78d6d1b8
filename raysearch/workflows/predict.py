"""`predict`: labels for audio files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.config.loading import Overrides
from raysearch.config.spec import Spec
from raysearch.data.clips import inspect_clips
from raysearch.data.utterances import Utterance
from raysearch.errors import UserError, some
from raysearch.progress import OnProgress, ignore
from raysearch.workflows.subjects import open_model


def require_transcripts(spec: Spec, utterances: Sequence[Utterance], fix: str) -> None:
    if spec.model.modality == "multimodal" and not any(utterance.transcript for utterance in utterances):
        raise UserError(f"This model reads a transcript beside the audio. {fix}, or add --set model.modality=unimodal.")


def predict(
    model: str | Path,
    audio: Sequence[str | Path],
    transcripts: Sequence[str] = (),
    *,
    checkpoint: str | None = None,
    overrides: Overrides = (),
    on_progress: OnProgress = ignore,
) -> list[dict[str, Any]]:
    """For each file, its `label` and each label's probability; or, if it is unusable, None and the `problem`."""
    if transcripts and len(transcripts) != len(audio):
        raise UserError(f"Got {len(transcripts)} transcripts for {len(audio)} audio files. Give one for each.")
    opened = open_model(model, checkpoint, overrides)
    if opened.labels is None:
        raise UserError("A bare backbone needs labels to choose from. Add --set 'data.labels=[anger, joy]'.")
    listed = [
        Utterance(str(path), str(Path(path).expanduser().absolute()), "", transcript=" ".join(text.split()))
        for path, text in zip(audio, transcripts or [""] * len(audio), strict=True)
    ]
    require_transcripts(opened.spec, listed, "Give --transcript for each file")
    clips = inspect_clips(listed, opened.spec.data, on_progress)
    results: list[dict[str, Any]] = [
        {"audio": clip.utterance.id, "label": None, "probabilities": None, "problem": clip.problem} for clip in clips
    ]
    usable = [index for index, clip in enumerate(clips) if clip.usable]
    if not usable:
        faults = [f"{clip.utterance.id} is {clip.problem}" for clip in clips]
        raise UserError(f"No usable audio: {some(faults, 3)}.")
    from raysearch.training.inference import Scorer

    scorer = Scorer(opened.spec, opened.labels, on_progress)
    scores = scorer.scores(scorer.examples([clips[index].utterance for index in usable]), opened.adapter)
    for index, row in zip(usable, scores, strict=True):
        odds = np.exp(row - row.max())
        probabilities = dict(zip(opened.labels, (odds / odds.sum()).tolist(), strict=True))
        results[index] |= {"label": opened.labels[row.argmax()], "probabilities": probabilities}
    return results
