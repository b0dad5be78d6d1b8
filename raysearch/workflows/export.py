"""`export`: a checkpoint as a PEFT folder with a model card."""

from pathlib import Path
from typing import Any

from raysearch.analysis.choice import checkpoint_to_use
from raysearch.analysis.evidence import Evidence, with_intervals
from raysearch.analysis.front import Front
from raysearch.analysis.model_card import model_card
from raysearch.analysis.verdicts import verdicts_on
from raysearch.runs.exported import ExportInfo, write_export
from raysearch.runs.folder import RunFolder
from raysearch.workflows.run_setup import require_train_extra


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
    evidence = Evidence.of_dev(folder)
    dev = with_intervals(evidence.estimate(record.name))
    info = ExportInfo(
        checkpoint=record.name,
        # Without the data's paths, and without logger settings, which may hold a key.
        spec=spec.with_settings({"data.manifest": [], "space": {}, "search.include": [], "search.callbacks": {}}),
        labels=task.labels,
        question=task.question,
        answers=task.answers,
        answer_token_ids=task.token_ids,
        dev=dev.as_json(),
        versions=folder.info.versions,
    )
    harm = evidence.harm(record.name, Front.of_run(folder).reference("erm"))
    card = model_card(folder, info, dev, harm, [backbone.lm_name, backbone.encoder_name])
    location, verdicts = write_export(out, info, folder.adapter(record.name), card), verdicts_on(folder, record.name)
    return {
        "folder": location,
        "checkpoint": record.name,
        "wf1": record.wf1,
        "avg_gap": record.avg_gap,
        "confirmed": [verdict.claim for verdict, row in verdicts if row.passed],
        "not_confirmed": [verdict.claim for verdict, row in verdicts if not row.passed],
    }
