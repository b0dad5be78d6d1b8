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
    answers, predictions = zip(*subject.label(utterances, labels, transcripts), strict=True)
    columns = {name: [u.value(name) for u in utterances] for name in ("id", "label", "gender", "language", "speaker")}
    return pa.table(columns | {"prediction": predictions, "answer": answers})


def _ask_subjects(
    scoring: Scoring,
    subjects: Mapping[str, SubjectSettings],
    utterances: Sequence[Utterance],
    labels: Sequence[str],
    spec: Spec,
    run: str | None,
) -> tuple[dict[str, Any], pa.Table]:
    """The figures, and every answer. A subject that fails is listed, and the others go on."""
    tables: dict[str, pa.Table] = {}
    results, failures = [], {}
    evidence = SplitMetrics(utterances, spec, tables.__getitem__)
    has_text = any(utterance.transcript for utterance in utterances)
    for name, settings in subjects.items():
        try:
            subject = zero_shot(name, settings, labels, scoring.on_progress)
            if not subject.hears and not has_text:
                raise UserError(f"{name} cannot hear, and the manifest has no transcripts.")
            for transcripts in [False] * subject.hears + [True] * has_text:
                title = f"{name}, {'with' if transcripts else 'without'} transcripts"
                table = tables[title] = _predictions(subject, utterances, labels, transcripts)
                found = [label or None for label in table["prediction"].to_pylist()]
                about = {"subject": name, "transcripts": transcripts, "unparsed": 100 * found.count(None) / len(found)}
                results.append(
                    about | {"unable": inability(found)} | with_intervals(evidence.estimate(title)).as_json()
                )
                if run:
                    RunFolder(run).add_baseline(title, table)
            del subject
            gc.collect()  # the next model needs its memory
        except (UserError, ServiceError) as error:
            failures[name] = error
    if not results:
        first = next(iter(failures.values()))
        raise type(first)("\n".join(map(str, failures.values())))
    answers = pa.concat_tables(
        table.append_column("subject", pa.array([n] * len(table))) for n, table in tables.items()
    )
    return {"baselines": results, "failed": {name: str(error) for name, error in failures.items()}}, answers


def hosted_baselines(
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
