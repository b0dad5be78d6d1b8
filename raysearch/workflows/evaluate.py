"""`evaluate`: any model's figures on any manifest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from raysearch.audit.baselines import hosted_baselines
from raysearch.audit.subject_names import zero_shot_subjects
from raysearch.config.loading import Overrides, override
from raysearch.config.sections import Data
from raysearch.config.spec import Spec
from raysearch.corpus.in_memory import as_file
from raysearch.corpus.manifest import with_bands
from raysearch.corpus.tables.writing import OutTable
from raysearch.corpus.utterances import Utterance, judging
from raysearch.errors import UserError, some
from raysearch.features.cache import cache_root
from raysearch.features.decoded import decoding_once
from raysearch.launch.inputs import SpecSource, TableSource
from raysearch.progress import OnProgress, ignore
from raysearch.results.split_metrics import SplitMetrics, with_intervals
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.scoring.model_host import ModelHost, Scoring, model_host
from raysearch.scoring.model_loading import SpeechModel, open_model, require_transcripts
from raysearch.scoring.rows import Scored, record_test_use, rows_to_score

_MAY_BE_SEEN = "Every row is scored. An export does not know its training clips; `evaluate RUN` leaves them out."


def evaluate(
    model: SpecSource,
    manifest: TableSource = None,
    *,
    checkpoint: str | None = None,
    adapter: bool = True,
    split: str | None = None,
    gap: str | None = None,
    class_mix: str | None = None,
    intervals: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    run: str | Path | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """The metrics on a manifest. `out` gets the predictions. `gap` and `class_mix` are by default the model's own.

    Zero-shot subjects give a list, `baselines`. With `run` in place of a manifest they are scored on its dev
    split, and join its report. With a cluster, at `address` or the job's own, a model is loaded only there.
    """
    manifest = as_file(manifest)
    if out is not None and manifest and Path(out).expanduser().resolve() == Path(manifest).expanduser().resolve():
        raise UserError(f"--out is the manifest itself, {out}. Choose another file.")
    out_table = None if out is None else OutTable(out, overwrite)
    subjects, view = zero_shot_subjects(model), View.of(gap, class_mix)
    with model_host(address, on_progress) as host, decoding_once(cache_root()):
        if subjects and run and not manifest and split in (None, "dev"):
            folder = RunFolder.open(run, trust_code)
            folder.restore_audio()
            dev, info = judging(folder.utterances), folder.info
            result, table = hosted_baselines(
                host, subjects, dev, info.labels, _seen_by(info.spec, view), folder.location
            )
            result |= {"split": "dev", "notes": []}
        elif run or not manifest:
            raise UserError(
                "Give a manifest; or, for zero-shot subjects, --run RUN alone, which stands for its dev split."
            )
        elif subjects:
            spec = _seen_by(_with_bands(override(Spec(), overrides), manifest), view)
            scored = rows_to_score(manifest, split, spec.data, spec.data.labels, on_progress)
            result, table = hosted_baselines(host, subjects, scored.utterances, scored.labels, spec, None)
            result |= {"split": scored.split, "notes": scored.notes}
        else:
            opened = open_model(model, checkpoint, overrides, trust_code)
            if not opened.adapter or any(str(own).startswith(("data.group", "data.stratum")) for own in overrides):
                opened = replace(opened, spec=_with_bands(opened.spec, manifest))
            data = opened.spec.data
            scored = rows_to_score(manifest, split, data, opened.labels, on_progress, opened.run, as_predict=True)
            if opened.adapter and not opened.run and scored.split == "all":
                scored.notes.append(_MAY_BE_SEEN)
            result, table = _evaluate_speech_model(host, opened, scored, adapter, intervals, view)
    if out_table:
        out_table.write(table.to_pydict())
    return result


def _seen_by(spec: Spec, view: View) -> Spec:
    given = {"search.gap": view.measure, "search.class_mix": view.class_mix}
    return spec.with_settings({key: value for key, value in given.items() if value})


def _with_bands(spec: Spec, manifest: str | Path) -> Spec:
    data = with_bands(spec.data.model_copy(update={"manifest": [str(manifest)]}))
    return spec.with_settings({"data.group": data.group, "data.stratum": data.stratum})


def _evaluate_speech_model(
    host: ModelHost, model: SpeechModel, scored: Scored, adapter: bool, intervals: bool, view: View
) -> tuple[dict[str, Any], pa.Table]:
    require_transcripts(model.spec, scored.utterances, "Add a transcript column")
    weights = model.adapter if adapter else None
    table = host.call(model.spec, Scoring.predictions, model.spec, scored.labels, scored.utterances, weights)
    refused = turned_away(scored.utterances, table)
    record_test_use(model if adapter else None, scored, "evaluate")
    evidence = SplitMetrics(scored.utterances, model.spec, lambda _: table, view)
    figures = with_intervals(evidence.estimate("")) if intervals else evidence.figures("")
    return figures.as_json() | {
        "checkpoint": model.checkpoint if adapter else None,
        "split": scored.split,
        "turned_away": count_by_group(refused, model.spec.data),
        "notes": scored.notes + hearing_notes(scored.utterances, refused, model.spec.data),
    }, table


# JOINED: What `evaluate` says of how a manifest's rows were heard.


def turned_away(utterances: Sequence[Utterance], predictions: pa.Table) -> list[Utterance]:
    """Those that have no speech. Their prediction is empty, which is no label and so is wrong."""
    answers = predictions["prediction"].to_pylist()
    return [utterance for utterance, answer in zip(utterances, answers, strict=True) if not answer]


def count_by_group(utterances: Sequence[Utterance], data: Data) -> dict[str, int]:
    counts = Counter(utterance.key(data.group) or "unknown" for utterance in utterances)
    return dict(sorted(counts.items()))


def hearing_notes(utterances: Sequence[Utterance], refused: Sequence[Utterance], data: Data) -> list[str]:
    notes = []
    if refused:
        tally = ", ".join(f"{count} {group}" for group, count in count_by_group(refused, data).items())
        places = some([utterance.place for utterance in refused], 3)
        note = f"{len(refused)} clip(s) have no speech, so they get no label and count as wrong ({tally}): {places}."
        if data.speech_only:
            note += " If the model is for other sounds, add --set data.speech_only=false."
        notes.append(note)
    longest = data.window_lengths[1]
    if count := sum(utterance.seconds > longest for utterance in utterances):
        notes.append(f"{count} recording(s) are longer than {longest:g} s, and were heard whole, in windows.")
    return notes
