"""`export` and `predict`: a checkpoint outside its search."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.analysis.choice import checkpoint_to_use
from raysearch.analysis.evidence import Evidence, with_intervals
from raysearch.analysis.model_card import model_card
from raysearch.config.loading import Overrides
from raysearch.config.spec import Spec
from raysearch.data.clips import inspect_clips
from raysearch.data.parallel import OnProgress, no_progress
from raysearch.data.utterances import Utterance
from raysearch.errors import UserError, some
from raysearch.runs.exported import ExportInfo, write_export
from raysearch.runs.folder import RunFolder
from raysearch.workflows.starting import require_train_extra
from raysearch.workflows.subjects import open_model


def export(run: str | Path, out: str | Path, *, checkpoint: str | None = None) -> dict[str, Any]:
    """Write a PEFT folder with a model card. By default, of the checkpoint that was last chosen."""
    folder = RunFolder.open(run)
    record = checkpoint_to_use(folder, checkpoint)
    require_train_extra()
    from raysearch.model.backbones import backbone_for
    from raysearch.model.task import Task

    spec = folder.spec_of(folder.trial(record.trial))
    backbone = backbone_for(spec.model)
    task = Task.of(backbone, folder.info.labels)
    info = ExportInfo(
        checkpoint=record.name,
        # Without the data's paths, and without logger settings, which may hold a key.
        spec=spec.with_settings({"data.manifest": [], "space": {}, "search.include": [], "search.callbacks": {}}),
        labels=task.labels,
        question=task.question,
        answers=task.answers,
        answer_token_ids=task.token_ids,
        dev=with_intervals(Evidence.of_dev(folder).estimate(record.name)),
        versions=folder.info.versions,
    )
    location = write_export(out, info, folder.adapter(record.name), model_card(folder, info, backbone.lm_name))
    return {"folder": location, "checkpoint": record.name, "wf1": record.wf1, "avg_gap": record.avg_gap}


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
    on_progress: OnProgress = no_progress,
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
