"""`evaluate`: any model's figures on any manifest."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from raysearch.audit.baselines import evaluate_baselines
from raysearch.audit.subject_names import zero_shot_subjects
from raysearch.config.loading import Overrides, override
from raysearch.config.sections import Data
from raysearch.config.spec import Spec
from raysearch.corpus.answers import answers_table, probabilities_in
from raysearch.corpus.in_memory import as_file
from raysearch.corpus.manifest import with_bands
from raysearch.corpus.tables.writing import OutTable
from raysearch.corpus.utterances import Utterance, dev_utterances
from raysearch.corpus.windows import transcript_of_window
from raysearch.errors import UserError, some
from raysearch.fairness.calibration import group_calibrations, overall_calibration
from raysearch.fairness.confusion import confusion, group_confusions, recalls
from raysearch.fairness.metrics import Outcomes
from raysearch.features.cache import cache_root
from raysearch.features.decoded import decoding_once
from raysearch.launch.inputs import SpecSource, TableSource
from raysearch.optional_dependencies import has_train_extra
from raysearch.progress import OnProgress, ignore
from raysearch.results.split_metrics import SplitMetrics, with_intervals
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.scoring.conditions import condition_table
from raysearch.scoring.label_subset import LabelSubset
from raysearch.scoring.model_host import ModelHost, Scoring, model_host
from raysearch.scoring.model_loading import SpeechModel, read_model, refit_model, require_transcripts
from raysearch.scoring.onnx_probe import OnnxProbe
from raysearch.scoring.rows import RowsToScore, record_test_use, rows_to_score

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
    conditions: bool = False,
    labels: Sequence[str] = (),
    out: str | Path | None = None,
    overwrite: bool = False,
    run: str | Path | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Score a model on a manifest.

    A run records any use of its test clips. A checkpoint that has no weights yet is refitted first.

    Args:
        model: An exported folder, a run folder, or a spec for its bare backbone. It may also name zero-shot
            subjects: `text:MODEL`, `http://HOST/v1#MODEL`, or a file of them.
        manifest: The utterances to score, as a path or a table in memory.
        checkpoint: A checkpoint of the run, such as `t003-e05`. The default is the run's choice.
        adapter: Whether to use the trained weights. If not, the bare backbone is scored.
        split: `train`, `dev`, `test` or `all`. The default is the test split, or every row if there is none.
        gap: The measure of the gap, such as `avg_gap`. The default is the spec's `search.gap`.
        class_mix: `equal` weighs every group to the same class shares, and `observed` does not. The default is the
            spec's `search.class_mix`.
        intervals: Whether to add 95% intervals and the noise floor.
        conditions: Whether to score the model under the standard recording conditions too, which takes five times
            as long.
        labels: Some of the model's labels, among which alone it then chooses. Rows with another label are left out.
        out: A file to write each utterance's prediction to.
        overwrite: Whether to replace an `out` that is not as raysearch wrote it.
        run: For zero-shot subjects, a run whose dev split stands in for `manifest`. The results join its report.
        overrides: Changes to the spec, as `KEY=VALUE` strings or a mapping of dotted keys to values.
        trust_code: Whether to import the user's own code that a stored run or export names.
        address: A Ray cluster on which to run the model. The default is the job's cluster, or else this process.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        The metrics, with each class's `recalls`, the `confusion` matrix, the `calibration`, any `conditions`, the
            `split` that was scored and `notes`. Zero-shot subjects give a list, `baselines`.

    Raises:
        UserError: The model or the manifest cannot be used, no row is left to score, or `out` may not be replaced.
        TrainingError: The refit diverged.
        ServiceError: A served model could not be reached.
    """
    manifest = as_file(manifest)
    if out is not None and manifest and Path(out).expanduser().resolve() == Path(manifest).expanduser().resolve():
        raise UserError(f"--out is the manifest itself, {out}. Choose another file.")
    out_table = None if out is None else OutTable(out, overwrite)
    subjects = zero_shot_subjects(model)
    if subjects and (conditions or labels):
        raise UserError("--conditions and --label are for a speech model. Give zero-shot subjects data.labels instead.")
    view = View.of(gap, class_mix)
    with model_host(address, on_progress) as host, decoding_once(cache_root()):
        if subjects and run and not manifest and split in (None, "dev"):
            folder = RunFolder.open(run, trust_code)
            folder.restore_audio()
            dev = dev_utterances(folder.utterances)
            spec = _with_view(folder.info.spec, view)
            result, table = evaluate_baselines(host, subjects, dev, folder.info.labels, spec, folder.location)
            result |= {"split": "dev", "notes": []}
        elif run or not manifest:
            raise UserError(
                "Give a manifest; or, for zero-shot subjects, --run RUN alone, which stands for its dev split."
            )
        elif subjects:
            spec = _with_view(_with_bands(override(Spec(), overrides), manifest), view)
            scored = rows_to_score(manifest, split, spec.data, spec.data.labels, on_progress)
            result, table = evaluate_baselines(host, subjects, scored.utterances, scored.labels, spec, None)
            result |= {"split": scored.split, "notes": scored.notes}
        else:
            # With torch, the features are cached, and the model can run on a GPU or on a worker.
            needs_torch = has_train_extra() or host.address is not None or not adapter
            opened = read_model(model, checkpoint, overrides, trust_code, "torch" if needs_torch else "onnx")
            if opened.needs_refit:
                opened = refit_model(opened, on_progress)
            overrides_cells = any(str(key).startswith(("data.group", "data.stratum")) for key in overrides)
            if not opened.adapter or overrides_cells:
                opened = replace(opened, spec=_with_bands(opened.spec, manifest))
            data = opened.spec.data
            kept = LabelSubset(opened.labels, labels).labels if opened.labels else list(labels) or None
            scored = rows_to_score(manifest, split, data, kept, on_progress, opened.run, keep_silent=True)
            if opened.adapter and not opened.run and scored.split == "all":
                scored.notes.append(_MAY_BE_SEEN)
            result, table = _evaluate_speech_model(host, opened, scored, adapter, intervals, conditions, view)
    if out_table:
        out_table.write(table.to_pydict())
    return result


def _with_view(spec: Spec, view: View) -> Spec:
    """Return the spec with the gap and the class mix that the user asked for."""
    given = {"search.gap": view.measure, "search.class_mix": view.class_mix}
    return spec.with_settings({key: value for key, value in given.items() if value})


def _with_bands(spec: Spec, manifest: str | Path) -> Spec:
    """Return the spec with the bands of its group and stratum worked out from this manifest."""
    data = with_bands(spec.data.model_copy(update={"manifest": [str(manifest)]}))
    return spec.with_settings({"data.group": data.group, "data.stratum": data.stratum})


def _evaluate_speech_model(
    host: ModelHost,
    model: SpeechModel,
    scored: RowsToScore,
    adapter: bool,
    intervals: bool,
    conditions: bool,
    view: View,
) -> tuple[dict[str, Any], pa.Table]:
    """Return a speech model's metrics and its table of predictions."""
    require_transcripts(model.spec, scored.utterances, "Add a transcript column")
    predict = functools.partial(_predictions, host, model, model.adapter if adapter else None, scored.labels)
    table = predict(scored.utterances)
    refused = _without_speech(scored.utterances, table)
    record_test_use(model if adapter else None, scored, "evaluate")
    metrics = SplitMetrics(scored.utterances, model.spec, lambda _: table, view)
    figures = with_intervals(metrics.estimate("")) if intervals else metrics.figures("")
    result = figures.as_json() | {
        "checkpoint": model.checkpoint if adapter else None,
        "split": scored.split,
        "turned_away": _count_by_group(refused, model.spec.data),
        "notes": [
            *scored.notes,
            *_notes_on_audio(scored.utterances, refused, model.spec.data),
            *_notes_on_transcripts(scored.utterances, model.spec),
        ],
    }
    result |= _by_class(metrics.outcomes(""), probabilities_in(table))
    result["conditions"] = (
        condition_table(predict, scored.utterances, model.spec, view).as_json() if conditions else None
    )
    return result, table


def _predictions(
    host: ModelHost,
    model: SpeechModel,
    weights: dict[str, bytes] | None,
    labels: list[str],
    utterances: Sequence[Utterance],
) -> pa.Table:
    """Return the model's predictions among `labels`, from the runtime that it was read for."""
    all_labels = model.labels or labels
    if model.onnx_export:
        table = OnnxProbe(model.onnx_export).predictions(model.spec.data, all_labels, utterances, host.here.on_progress)
    else:
        table = host.call(model.spec, Scoring.predictions, model.spec, all_labels, utterances, weights)
    subset = LabelSubset(all_labels, labels if labels != all_labels else ())
    if subset.is_whole:
        return table
    scores = np.log(np.maximum(probabilities_in(table), np.finfo(np.float32).tiny))
    return answers_table(utterances, subset.labels, subset.scores(scores))


def _by_class(outcomes: Outcomes, probabilities: np.ndarray) -> dict[str, Any]:
    """Return the recalls, the confusion matrix and the calibration, of all utterances and of each group."""
    matrix = confusion(outcomes)
    overall = overall_calibration(outcomes, probabilities)
    by_group = group_calibrations(outcomes, probabilities)
    return {
        "recalls": {
            "all": recalls(matrix),
            "groups": {group: recalls(of_group) for group, of_group in group_confusions(outcomes).items()},
        },
        "confusion": matrix,
        "calibration": {
            "all": overall.model_dump(mode="json") if overall else None,
            "groups": {group: calibration.model_dump(mode="json") for group, calibration in by_group.items()},
        },
    }


def _notes_on_transcripts(utterances: Sequence[Utterance], spec: Spec) -> list[str]:
    lacking = sum(not transcript_of_window(utterance) for utterance in utterances)
    if spec.model.modality != "multimodal" or not lacking:
        return []
    outcome = "Whisper made theirs" if spec.model.reads_words else "they were heard without one"
    return [f"{lacking} recording(s) have no transcript, or are too long for a single one, so {outcome}."]


def _without_speech(utterances: Sequence[Utterance], predictions: pa.Table) -> list[Utterance]:
    """Return the utterances that have no speech. Their prediction is empty, which counts as wrong."""
    answers = predictions["prediction"].to_pylist()
    return [utterance for utterance, answer in zip(utterances, answers, strict=True) if not answer]


def _count_by_group(utterances: Sequence[Utterance], data: Data) -> dict[str, int]:
    counts = Counter(utterance.key(data.group) or "unknown" for utterance in utterances)
    return dict(sorted(counts.items()))


def _notes_on_audio(utterances: Sequence[Utterance], refused: Sequence[Utterance], data: Data) -> list[str]:
    """Return notes on the clips that had no speech, and on those that were cut into windows."""
    notes = []
    if refused:
        tally = ", ".join(f"{count} {group}" for group, count in _count_by_group(refused, data).items())
        places = some([utterance.place for utterance in refused], 3)
        note = f"{len(refused)} clip(s) have no speech, so they get no label and count as wrong ({tally}): {places}."
        if data.speech_only:
            note += " If the model is for other sounds, add --set data.speech_only=false."
        notes.append(note)
    longest = data.window_lengths[1]
    if count := sum(utterance.seconds > longest for utterance in utterances):
        notes.append(f"{count} recording(s) are longer than {longest:g} s, and were heard whole, in windows.")
    return notes
