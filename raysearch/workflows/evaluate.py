"""`evaluate`: any model's figures on any manifest."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from raysearch import user_code
from raysearch.analysis.evidence import Evidence, with_intervals
from raysearch.config.loading import Overrides, override
from raysearch.config.sections import Data
from raysearch.config.spec import Spec
from raysearch.config.subjects import SubjectSettings
from raysearch.data import vocabulary
from raysearch.data.check import check_clips
from raysearch.data.in_memory import as_file
from raysearch.data.manifest import read_manifest, require_columns
from raysearch.data.predictions import PROBABILITY
from raysearch.data.table_reading import read_table
from raysearch.data.table_writing import table_bytes, table_format
from raysearch.data.utterances import SPLITS, Utterance, in_split, judging
from raysearch.errors import UserError, some
from raysearch.progress import OnProgress, ignore
from raysearch.runs.folder import RunFolder
from raysearch.workflows.baselines import evaluate_baselines
from raysearch.workflows.inputs import SpecSource, TableSource
from raysearch.workflows.model_host import ModelHost, Scoring, model_host
from raysearch.workflows.predict import require_transcripts
from raysearch.workflows.subjects import SpeechModel, open_model, zero_shot_subjects


@dataclass(frozen=True)
class Scored:
    """The usable rows of one split of a manifest."""

    utterances: list[Utterance]
    labels: list[str]
    split: str
    notes: list[str]


def rows_to_score(
    manifest: str | Path, split: str | None, data: Data, labels: list[str] | None, on_progress: OnProgress
) -> Scored:
    """By default the test split, or every row if there is none."""
    listed = read_manifest(manifest, data)
    require_columns(listed, data)
    for utterance in listed:
        utterance.label = data.label_map.get(utterance.label, utterance.label)
    split = split or ("test" if in_split(listed, "test") else "all")
    if split != "all":
        try:
            split = vocabulary.split(split)
        except ValueError:
            raise UserError(f"--split is {split!r}. Choose from: {', '.join(SPLITS)}, all.") from None
        if not (listed := in_split(listed, split)):
            raise UserError(f"{manifest} has no {split} rows. --split all scores every row.")
    labels = labels or sorted({utterance.label for utterance in listed})
    known, notes = [utterance for utterance in listed if utterance.label in labels], []
    if others := Counter(utterance.label for utterance in listed if utterance.label not in labels):
        notes.append(f"Left out {others.total()} utterances with labels that the model lacks: {some(list(others))}.")
    if not known:
        raise UserError(f"{notes[0]} It has {some(labels, 10)}. Map them with data.label_map.")
    corpus = check_clips(known, data, on_progress)
    corpus.require_sound()
    return Scored(corpus.utterances, labels, split, notes + [problem.message for problem in corpus.problems])


def record_test_use(model: SpeechModel | None, scored: Scored, command: str) -> None:
    if model and model.run:
        unseen = {utterance.digest for utterance in in_split(model.run.utterances, "test")}
        if any(utterance.digest in unseen for utterance in scored.utterances):
            model.run.begin_test_use(command)
            scored.notes.append("This is the run's test split, and the run has recorded its use.")


def _is_our_own(path: Path) -> bool:
    try:
        columns = list(read_table(path, ("id", "label", "prediction")).columns)
    except UserError:
        return False
    return [name for name in columns if not name.startswith(PROBABILITY)][-2:] in (
        ["prediction", "loss"],
        ["answer", "subject"],
    )


def evaluate(
    model: SpecSource,
    manifest: TableSource = None,
    *,
    checkpoint: str | None = None,
    adapter: bool = True,
    split: str | None = None,
    intervals: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    run: str | Path | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """The metrics on a manifest. `out` gets the predictions.

    Zero-shot subjects give a list, `baselines`. With `run` in place of a manifest they are scored on its dev
    split, and join its report. With a cluster, at `address` or the job's own, a model is loaded only there.
    """
    manifest = as_file(manifest)
    if out is not None:
        out = Path(out).expanduser()
        table_format(out)
        if manifest and out.resolve() == Path(manifest).expanduser().resolve():
            raise UserError(f"--out is the manifest itself, {out}. Choose another file.")
        if out.exists() and not overwrite and not _is_our_own(out):
            raise UserError(f"{out} exists, and evaluate did not write it. Choose another --out, or add --overwrite.")
    subjects = zero_shot_subjects(model)
    with model_host(address, on_progress) as host:
        if subjects and run and not manifest and split in (None, "dev"):
            folder = RunFolder.open(run, trust_code)
            dev, info = judging(folder.utterances), folder.info
            result, table = _baselines(host, subjects, dev, info.labels, info.spec, folder.location)
            result |= {"split": "dev", "notes": []}
        elif run or not manifest:
            raise UserError(
                "Give a manifest; or, for zero-shot subjects, --run RUN alone, which stands for its dev split."
            )
        elif subjects:
            spec = override(Spec(), overrides)
            scored = rows_to_score(manifest, split, spec.data, spec.data.labels, on_progress)
            result, table = _baselines(host, subjects, scored.utterances, scored.labels, spec, None)
            result |= {"split": scored.split, "notes": scored.notes}
        else:
            opened = open_model(model, checkpoint, overrides, trust_code)
            scored = rows_to_score(manifest, split, opened.spec.data, opened.labels, on_progress)
            result, table = _evaluate_speech_model(host, opened, scored, adapter, intervals)
    if out is not None:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(table_bytes(table.to_pydict(), out))
    return result


def _baselines(
    host: ModelHost,
    subjects: dict[str, SubjectSettings],
    utterances: list[Utterance],
    labels: list[str],
    spec: Spec,
    run: str | None,
) -> tuple[dict[str, Any], pa.Table]:
    arguments = (subjects, utterances, labels, spec, run)
    # Served subjects load no model, and their keys are here.
    if host.address is None or all(subject.served for subject in subjects.values()):
        return _ask_subjects(host.here, *arguments)
    backbones = [subject.speech.backbone for subject in subjects.values() if subject.speech]
    own = [name for name in backbones if user_code.is_import_path(name)]
    for name in own:
        user_code.trust(name)
    return host.call(spec, _ask_subjects, *arguments, more_code=own)


def _ask_subjects(
    scoring: Scoring,
    subjects: dict[str, SubjectSettings],
    utterances: list[Utterance],
    labels: list[str],
    spec: Spec,
    run: str | None,
) -> tuple[dict[str, Any], pa.Table]:
    return evaluate_baselines(subjects, utterances, labels, spec, RunFolder(run) if run else None, scoring.on_progress)


def _evaluate_speech_model(
    host: ModelHost, model: SpeechModel, scored: Scored, adapter: bool, intervals: bool
) -> tuple[dict[str, Any], pa.Table]:
    require_transcripts(model.spec, scored.utterances, "Add a transcript column")
    weights = model.adapter if adapter else None
    table = host.call(model.spec, Scoring.predictions, model.spec, scored.labels, scored.utterances, weights)
    record_test_use(model if adapter else None, scored, "evaluate")
    evidence = Evidence(scored.utterances, model.spec, lambda _: table)
    figures = with_intervals(evidence.estimate("")) if intervals else evidence.figures("")
    return figures.as_json() | {
        "checkpoint": model.checkpoint if adapter else None,
        "split": scored.split,
        "notes": scored.notes,
    }, table
