"""`export`, `predict` and `evaluate`: a checkpoint outside its search."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.analysis.choice import checkpoint_to_use
from raysearch.analysis.evidence import Evidence, with_intervals
from raysearch.analysis.model_card import model_card
from raysearch.config.loading import Overrides, load_spec, override
from raysearch.config.spec import Spec
from raysearch.data import vocabulary
from raysearch.data.check import check_clips
from raysearch.data.clips import inspect_clips
from raysearch.data.manifest import read_manifest, require_columns
from raysearch.data.parallel import OnProgress, no_progress
from raysearch.data.table_writing import table_bytes, table_format
from raysearch.data.utterances import SPLITS, Utterance, in_split
from raysearch.errors import UserError, some
from raysearch.fairness.metrics import summarise
from raysearch.runs.exported import ExportInfo, read_export, write_export
from raysearch.runs.folder import RunFolder
from raysearch.workflows.starting import require_train_extra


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


@dataclass(frozen=True)
class _Model:
    spec: Spec
    labels: list[str] | None  # a bare backbone takes them from the spec or the manifest
    adapter: dict[str, bytes] | None
    checkpoint: str | None = None
    run: RunFolder | None = None


def _open_model(model: str | Path, checkpoint: str | None, overrides: Overrides) -> _Model:
    """From an exported folder, a run folder, or a spec, which stands for its bare backbone."""
    if Path(model).expanduser().is_file():
        spec = load_spec(model, overrides)
        found = _Model(spec, spec.data.labels, None)
    elif exported := read_export(model):
        info, adapter = exported
        found = _Model(override(info.spec, overrides), info.labels, adapter, info.checkpoint)
    elif (run := RunFolder(model)).exists():
        record = checkpoint_to_use(run, checkpoint)
        spec = override(run.spec_of(run.trial(record.trial)), overrides)
        found = _Model(spec, run.info.labels, run.adapter(record.name), record.name, run)
    else:
        raise UserError(f"{model} is neither an exported folder, a run folder nor a spec.")
    if checkpoint not in (None, found.checkpoint):
        raise UserError(f"--checkpoint goes with a run folder, and {model} is not one.")
    require_train_extra()
    return found


def _require_transcripts(spec: Spec, utterances: Sequence[Utterance], fix: str) -> None:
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
    opened = _open_model(model, checkpoint, overrides)
    if opened.labels is None:
        raise UserError("A bare backbone needs labels to choose from. Add --set 'data.labels=[anger, joy]'.")
    listed = [
        Utterance(str(path), str(Path(path).expanduser().absolute()), "", transcript=" ".join(text.split()))
        for path, text in zip(audio, transcripts or [""] * len(audio), strict=True)
    ]
    _require_transcripts(opened.spec, listed, "Give --transcript for each file")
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


def _rows_to_score(spec: Spec, manifest: str | Path, split: str | None) -> tuple[list[Utterance], str]:
    listed = read_manifest(manifest)
    require_columns(listed, spec.data)
    for utterance in listed:
        utterance.label = spec.data.label_map.get(utterance.label, utterance.label)
    split = split or ("test" if in_split(listed, "test") else "all")
    if split == "all":
        return listed, split
    try:
        split = vocabulary.split(split)
    except ValueError:
        raise UserError(f"--split is {split!r}. Choose from: {', '.join(SPLITS)}, all.") from None
    if not in_split(listed, split):
        raise UserError(f"{manifest} has no {split} rows. --split all scores every row.")
    return in_split(listed, split), split


def evaluate(
    model: str | Path,
    manifest: str | Path,
    *,
    checkpoint: str | None = None,
    adapter: bool = True,
    split: str | None = None,
    intervals: bool = False,
    out: str | Path | None = None,
    overrides: Overrides = (),
    on_progress: OnProgress = no_progress,
) -> dict[str, Any]:
    """The metrics on a manifest's test split, or on all of it if it has none. `out` gets the predictions."""
    if out is not None:
        out = Path(out).expanduser()
        table_format(out)
        if out.resolve() == Path(manifest).expanduser().resolve():
            raise UserError(f"--out is the manifest itself, {out}. Choose another file.")
    opened = _open_model(model, checkpoint, overrides)
    spec, (listed, split) = opened.spec, _rows_to_score(opened.spec, manifest, split)
    labels = opened.labels or sorted({utterance.label for utterance in listed})
    known, notes = [utterance for utterance in listed if utterance.label in labels], []
    if others := Counter(utterance.label for utterance in listed if utterance.label not in labels):
        notes.append(f"Left out {others.total()} utterances with labels that the model lacks: {some(list(others))}.")
    if not known:
        raise UserError(f"{notes[0]} It has {some(labels, 10)}. Map them with --set data.label_map.FROM=TO.")
    _require_transcripts(spec, known, "Add a transcript column")
    corpus = check_clips(known, spec.data, on_progress)
    corpus.require_sound()
    if opened.run and adapter:
        unseen = {utterance.digest for utterance in in_split(opened.run.utterances, "test")}
        if any(utterance.digest in unseen for utterance in corpus.utterances):
            opened.run.begin_test_use("evaluate")
            notes.append("This is the run's test split, and the run has recorded its use.")
    from raysearch.training.evaluation import predictions_table
    from raysearch.training.inference import Scorer

    scorer = Scorer(spec, labels, on_progress)
    examples = scorer.examples(corpus.utterances)
    table = predictions_table(examples, scorer.scores(examples, opened.adapter if adapter else None))
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(table_bytes(table.to_pydict(), out))
    evidence = Evidence(corpus.utterances, spec.data, lambda _: table)
    figures = with_intervals(evidence.estimate("")) if intervals else summarise(evidence.outcomes(""))
    notes += [problem.message for problem in corpus.problems]
    return figures | {"checkpoint": opened.checkpoint if adapter else None, "split": split, "notes": notes}
