"""`evaluate` for zero-shot subjects: with and without transcripts, and beside a run's front."""

import gc
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from raysearch import user_code
from raysearch.audit.parsing import inability
from raysearch.audit.settings import SubjectSettings
from raysearch.audit.subject import Subject
from raysearch.audit.subject_names import zero_shot
from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance
from raysearch.errors import ServiceError, UserError
from raysearch.results.split_metrics import SplitMetrics, with_intervals
from raysearch.runs.folder import RunFolder
from raysearch.scoring.model_host import ModelHost, Scoring


def _predictions(
    subject: Subject, utterances: Sequence[Utterance], labels: Sequence[str], transcripts: bool
) -> pa.Table:
    """Ask the subject for each utterance's emotion, and return its answers as a table of predictions."""
    answers, predictions = zip(*subject.label(utterances, labels, transcripts), strict=True)
    names = ("id", "label", "gender", "language", "speaker")
    columns = {name: [utterance.value(name) for utterance in utterances] for name in names}
    return pa.table(columns | {"prediction": predictions, "answer": answers})


def _transcript_modes(subject: Subject, has_transcripts: bool) -> list[bool]:
    """Return the ways in which the subject can be asked: False is without transcripts, and True is with them."""
    modes = []
    if subject.hears:
        modes.append(False)
    if has_transcripts:
        modes.append(True)
    return modes


def _ask_subjects(
    scoring: Scoring,
    subjects: Mapping[str, SubjectSettings],
    utterances: Sequence[Utterance],
    labels: Sequence[str],
    spec: Spec,
    run: str | None,
) -> tuple[dict[str, Any], pa.Table]:
    """Ask each subject in turn, in this process. The result is that of `evaluate_baselines`."""
    tables: dict[str, pa.Table] = {}
    results = []
    failures = {}
    metrics = SplitMetrics(utterances, spec, tables.__getitem__)
    has_transcripts = any(utterance.transcript for utterance in utterances)
    for name, settings in subjects.items():
        try:
            subject = zero_shot(name, settings, labels, scoring.on_progress)
            if not subject.hears and not has_transcripts:
                raise UserError(f"{name} cannot hear, and the manifest has no transcripts.")
            for transcripts in _transcript_modes(subject, has_transcripts):
                title = f"{name}, {'with' if transcripts else 'without'} transcripts"
                table = _predictions(subject, utterances, labels, transcripts)
                tables[title] = table
                predicted = [label or None for label in table["prediction"].to_pylist()]
                result = {
                    "subject": name,
                    "transcripts": transcripts,
                    "unparsed": 100 * predicted.count(None) / len(predicted),
                    "unable": inability(predicted),
                }
                results.append(result | with_intervals(metrics.estimate(title)).as_json())
                if run:
                    RunFolder(run).add_baseline(title, table)
            del subject
            gc.collect()  # the next model needs its memory
        except (UserError, ServiceError) as error:
            failures[name] = error
    if not results:
        first_error = next(iter(failures.values()))
        raise type(first_error)("\n".join(map(str, failures.values())))
    answers = pa.concat_tables(
        table.append_column("subject", pa.array([title] * len(table))) for title, table in tables.items()
    )
    return {"baselines": results, "failed": {name: str(error) for name, error in failures.items()}}, answers


def evaluate_baselines(
    host: ModelHost,
    subjects: dict[str, SubjectSettings],
    utterances: list[Utterance],
    labels: list[str],
    spec: Spec,
    run: str | None,
) -> tuple[dict[str, Any], pa.Table]:
    """Evaluate zero-shot subjects where `host` runs models, and return their figures and a table of every answer.

    If `run` is given, the predictions are also stored there, for its report. A subject that fails is listed under
    `failed`, and the others go on. If all fail, one error of the first one's class is raised, with every message.
    """
    arguments = (subjects, utterances, labels, spec, run)
    # Served subjects load no model, and their API keys are in this process's environment.
    if host.address is None or all(subject.served for subject in subjects.values()):
        return _ask_subjects(host.here, *arguments)
    backbones = [subject.speech.backbone for subject in subjects.values() if subject.speech]
    user_backbones = [name for name in backbones if user_code.is_import_path(name)]
    for name in user_backbones:
        user_code.trust(name)
    return host.call(spec, _ask_subjects, *arguments, more_code=user_backbones)
