"""`load` and `predict`: labels for audio, from a model that is loaded once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from raysearch.config.loading import Overrides
from raysearch.corpus.tables.writing import OutTable
from raysearch.gc_control import gc_paused
from raysearch.launch.inputs import SpecSource
from raysearch.optional_dependencies import has_torch_and_a_gpu
from raysearch.progress import OnProgress, ignore
from raysearch.scoring.model_loading import read_model, refit_model
from raysearch.scoring.predictor import Predictor, as_columns


def load(
    model: SpecSource,
    *,
    each_channel: bool = False,
    labels: Sequence[str] = (),
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> Predictor:
    """Load a model into memory, to label audio with it as often as needed.

    A run's checkpoint may have no weights yet, if it is a probe or the run has folds. Its setting is then refitted
    first, which needs the run's audio and reports to `on_progress`. An export never needs a refit.

    Args:
        model: An exported folder, a run folder, or a spec, which stands for its bare backbone.
        each_channel: Whether to label every channel of a recording by itself, as the two sides of a call need.
        labels: Some of the model's labels, among which alone it then chooses. The default is all of them.
        checkpoint: A checkpoint of the run, such as `t003-e05`. The default is the run's choice.
        overrides: Changes to the spec, as `KEY=VALUE` strings or a mapping of dotted keys to values.
        trust_code: Whether to import the user's own code that a stored run or export names.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        A `Predictor`, whose `predict` labels audio and whose `labels` are those that it chooses from.

    Raises:
        UserError: `model` is no export, run or spec, it lacks `checkpoint`, or it is a bare backbone without
            `data.labels`.
        ModelUnavailable: The backbone cannot be fetched or read.
        TrainingError: The refit diverged.
    """
    runtime: Literal["torch", "onnx"] = "torch" if has_torch_and_a_gpu() else "onnx"
    speech_model = read_model(model, checkpoint, overrides, trust_code, runtime)
    if speech_model.needs_refit:
        speech_model = refit_model(speech_model, on_progress)
    with gc_paused():  # most of the time goes on imports
        return Predictor(speech_model, on_progress, each_channel, labels)


def predict(
    model: SpecSource,
    audio: Any,
    transcripts: str | Sequence[str] = (),
    *,
    rate: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    each_channel: bool = False,
    labels: Sequence[str] = (),
    checkpoint: str | None = None,
    overrides: Overrides = (),
    trust_code: bool = False,
    on_progress: OnProgress = ignore,
) -> list[dict[str, Any]]:
    """Load a model, label audio with it, and write the labels to a table if `out` is given.

    As in `load`, a checkpoint that has no weights yet is refitted first.

    Args:
        model: An exported folder, a run folder, or a spec, which stands for its bare backbone.
        audio: A path, a folder, a file's bytes, an open file, an array of samples, an (array, rate) pair, or a list
            of any of these.
        transcripts: One transcript for each recording, if the model is multimodal.
        rate: The sample rate of any bare array in `audio`.
        out: A file to write the results to, as a table.
        overwrite: Whether to replace an `out` that is not as raysearch wrote it.
        each_channel: Whether to label every channel of a recording by itself.
        labels: Some of the model's labels, among which alone it then chooses. The default is all of them.
        checkpoint: A checkpoint of the run, such as `t003-e05`. The default is the run's choice.
        overrides: Changes to the spec, as `KEY=VALUE` strings or a mapping of dotted keys to values.
        trust_code: Whether to import the user's own code that a stored run or export names.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        One result for each recording, as `Predictor.predict` describes it.

    Raises:
        UserError: The model cannot be loaded, none of the audio can be read, the transcripts do not match it, or
            `out` may not be replaced.
        TrainingError: The refit diverged.
    """
    table = None if out is None else OutTable(out, overwrite)
    predictor = load(
        model, labels=labels, checkpoint=checkpoint, overrides=overrides, trust_code=trust_code, on_progress=on_progress
    )
    results = predictor.predict(audio, transcripts, rate=rate, each_channel=each_channel)
    if table:
        table.write(as_columns(results, predictor.labels))
    return results
