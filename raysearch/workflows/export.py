"""`export`: a checkpoint as a PEFT folder or a whole model, with a model card."""

import shutil
from pathlib import Path
from typing import Any

from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.hearing.speech_detector import detector_licence, shipped_detector
from raysearch.model.sources.placeholders import placeholder_for
from raysearch.optional_dependencies import require_train_extra
from raysearch.progress import OnProgress, ignore
from raysearch.report.data_notes import cells_name_people
from raysearch.report.model_card import model_card
from raysearch.results.results import Results
from raysearch.results.split_metrics import with_intervals
from raysearch.runs.exported import (
    ONNX_DETECTOR,
    ONNX_FOLDER,
    ONNX_MODEL,
    ExportInfo,
    spec_to_export,
    with_base_named,
    without_cells,
    write_export,
)
from raysearch.runs.folder import RunFolder
from raysearch.runs.partial_folders import require_free
from raysearch.runs.store import Store
from raysearch.scoring.model_host import model_host
from raysearch.scoring.refit import needs_refit, refit, stored_adapter


def export(
    run: str | Path,
    out: str | Path,
    *,
    checkpoint: str | None = None,
    merge: bool = False,
    root: str | Path | None = None,
    trust_code: bool = False,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Write a checkpoint as a PEFT folder or a whole model, with a model card.

    A checkpoint that has no weights yet is refitted first.

    Args:
        run: The run folder, as a path or an address.
        out: A new or empty folder.
        checkpoint: A checkpoint of the run, such as `t003-e05`. The default is the run's choice.
        merge: Whether to write a whole model, which needs no PEFT. A classifier is always written whole.
        root: The folder where the run's audio is now, if it has moved.
        trust_code: Whether to import the user's own code that a stored run or export names.
        address: A Ray cluster on which to refit. The default is the job's cluster, or else this process.
        on_progress: Called with a task's name, the count done and the total.

    Returns:
        The `folder`, the `checkpoint`, whether it was `merged`, its dev figures, and what was `confirmed` of it.

    Raises:
        UserError: The run or the checkpoint cannot be used, or `out` is not empty.
        TrainingError: The refit diverged.
    """
    folder = RunFolder.open_to_work(run, trust_code, root)
    target = Store(out)
    require_free(target)
    results = Results.with_checkpoint(folder, checkpoint)
    record = results.row(checkpoint)
    with model_host(address, on_progress):  # a refit runs on this host
        if needs_refit(folder, record.name):
            adapter = refit(folder, record.name, on_progress)
        else:
            adapter = stored_adapter(folder, record.name)
    require_train_extra()
    from raysearch.model.backbones import backbone_for
    from raysearch.model.merging import save_merged
    from raysearch.model.onnx_export import has_onnx_form, save_onnx
    from raysearch.model.prompts import task_for

    spec = folder.spec_of(folder.trial(record.trial))
    backbone = backbone_for(spec.model, folder.info.labels)
    backbone.window_lengths = spec.data.window_lengths
    task = task_for(backbone, folder.info.labels)
    dev = with_intervals(results.dev.estimate(record.name))
    sources = [backbone.encoder_source]
    if backbone.writes or backbone.reads_words:
        sources.insert(0, backbone.lm_source)
    is_probe_on_whole_model = record.is_probe and spec.model.encoder_backbone not in ON_ANY_ENCODER
    is_always_merged = not backbone.writes and not is_probe_on_whole_model
    names_people = cells_name_people(spec.data)
    info = ExportInfo(
        checkpoint=record.name,
        spec=spec_to_export(spec, names_people),
        labels=task.labels,
        question=task.question,
        answers=task.answers,
        answer_token_ids=task.token_ids,
        dev=without_cells(dev.as_json()) if names_people else dev.as_json(),
        merged=merge or is_always_merged,
        trained_on_dev=record.weights == "refit",
        versions=folder.info.versions,
        models=[pin for pin in folder.info.models if pin.name in (source.name for source in sources)],
    ).with_renamed_paths(placeholder_for)
    with_onnx = has_onnx_form(backbone)
    card = model_card(results, info, dev, [placeholder_for(source.repository) for source in sources], with_onnx)

    def save_whole(place: Path) -> None:
        save_merged(backbone, adapter, task, place)
        if with_onnx:
            (place / ONNX_FOLDER).mkdir()
            save_onnx(backbone, adapter, place / ONNX_MODEL)
            shutil.copyfile(shipped_detector(), place / ONNX_DETECTOR)
            (place / ONNX_DETECTOR).with_suffix(".LICENSE").write_text(detector_licence())

    write_export(target, info, with_base_named(adapter, placeholder_for), card, save_whole)
    return {
        "folder": target.location,
        "checkpoint": record.name,
        "merged": info.merged,
        "wf1": record.wf1,
        "avg_gap": record.avg_gap,
        "class_mix": record.class_mix,
        "observed": record.observed.as_json(),
    } | results.findings(record)
