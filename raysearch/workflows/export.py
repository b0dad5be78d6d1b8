"""`export`: a checkpoint as a PEFT folder or a whole model, with a model card."""

import functools
from pathlib import Path
from typing import Any

from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.extras import require_train_extra
from raysearch.progress import OnProgress, ignore
from raysearch.report.model_card import model_card
from raysearch.results.evidence import with_intervals
from raysearch.results.results import Results
from raysearch.runs.exported import ExportInfo, write_export
from raysearch.runs.folder import RunFolder
from raysearch.scoring.model_host import model_host
from raysearch.scoring.refit import adapter_of

_NO_SEARCH: dict[str, Any] = {"search.include": [], "search.warm_start": [], "search.callbacks": {}}


def export(
    run: str | Path,
    out: str | Path,
    *,
    checkpoint: str | None = None,
    merge: bool = False,
    root: str | Path | None = None,
    address: str | None = None,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """By default, of the checkpoint that was last chosen. With `merge`, and for a classifier, it is a whole model."""
    folder = RunFolder.open(run, trust_code=True)
    if root:
        folder.find_audio(root)
    results = Results(folder)
    record = results.row(checkpoint)
    with model_host(address, on_progress):  # for a refit
        adapter = adapter_of(folder, record.name, on_progress)
    require_train_extra()
    from raysearch.model.asking import task_for
    from raysearch.model.backbones import backbone_for
    from raysearch.model.merging import save_merged

    spec = folder.spec_of(folder.trial(record.trial))
    backbone = backbone_for(spec.model, folder.info.labels)
    task = task_for(backbone, folder.info.labels)
    dev = with_intervals(results.dev.estimate(record.name))
    sources = [backbone.lm_source] * backbone.writes + [backbone.encoder_source]
    info = ExportInfo(
        checkpoint=record.name,
        # Without the data's paths, and without logger settings, which may hold a key.
        spec=spec.with_settings({"data.manifest": [], "data.root": None, "data.columns": {}, "space": {}} | _NO_SEARCH),
        labels=task.labels,
        question=task.question,
        answers=task.answers,
        answer_token_ids=task.token_ids,
        dev=dev.as_json(),
        merged=merge or (not backbone.writes and (not record.is_head or spec.model.backbone in ON_ANY_ENCODER)),
        versions=folder.info.versions,
        models=[pin for pin in folder.info.models if pin.name in (source.name for source in sources)],
    )
    card = model_card(results, info, dev, [source.repository for source in sources])
    location = write_export(out, info, adapter, card, functools.partial(save_merged, backbone, adapter, task))
    verdicts = results.verdicts(record)
    return {
        "folder": location,
        "checkpoint": record.name,
        "merged": info.merged,
        "wf1": record.wf1,
        "avg_gap": record.avg_gap,
        "confirmed": [verdict.claim for verdict, row in verdicts if row.passed],
        "not_confirmed": [verdict.claim for verdict, row in verdicts if not row.passed],
    }
