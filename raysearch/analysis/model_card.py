"""The README of an exported checkpoint."""

import json

from raysearch.analysis.confirmation import verdicts_on
from raysearch.analysis.evidence import AssessedMetrics
from raysearch.analysis.tables import Table, markdown_text
from raysearch.analysis.wording import FIGURE_NAMES, figure, interval, setting
from raysearch.runs.exported import ExportInfo
from raysearch.runs.folder import RunFolder

_GROUP_FIGURES = {"count": "Utterances", "wf1": "W-F1", "acc": "Accuracy", "tpr": "TPR", "fpr": "FPR"}
_COMPOSED_ONLY = ("model.encoder", "model.lm", "model.lm_layers", "model.audio_tokens")
_CAVEATS = ("one_speaker", "few_speakers", "few_utterances", "one_group", "shared_speakers", "unknown_group")


def model_card(run: RunFolder, info: ExportInfo, dev: AssessedMetrics, base_model: str) -> str:
    spec, languages = info.spec, dev.languages
    group = markdown_text(" & ".join(spec.data.group))
    unused = ("model.name", "model.train_projector") if spec.model.backbone == "composed" else _COMPOSED_ONLY
    settings = [
        [key, setting(value)] for key, value in spec.effective().items() if value is not None and key not in unused
    ]
    by_language = [
        [name, *(getattr(own, key) for key in FIGURE_NAMES)] for name, own in (*languages.items(), ("Mean", dev))
    ]
    by_group = [
        [language, name, *(getattr(own, key) for key in _GROUP_FIGURES)]
        for language, figures in languages.items()
        for name, own in figures.groups.items()
    ]
    verdicts = [
        f"{'Confirmed' if row.passed else 'Could not confirm'} on the test split (its use {verdict.test_uses}): "
        f"{verdict.claim}. Test W-F1 {figure(row.wf1)}, AVG gap {figure(row.avg_gap)}."
        for verdict, row in verdicts_on(run, info.checkpoint)
    ]
    limits = [
        *(["It was trained on synthetic speech, and says nothing of real voices."] if run.info.synthetic else []),
        "Dev figures are optimistic, because the checkpoint was chosen on them.",
        f"The gaps are between values of {group} in this data. They do not show that the model is fair in other ways.",
        "A label is what the corpus' labellers heard or its actors were asked to play, not what a person feels.",
        f"It hears the first {spec.data.max_seconds:g} s of a clip, and always answers with one of its labels.",
        *(markdown_text(p.message) for p in run.data_summary().problems if p.kind in _CAVEATS),
    ]
    parts = [
        f"---\nlibrary_name: peft\nbase_model: {json.dumps(base_model)}\npipeline_tag: audio-classification\n---",
        f"# Speech emotion adapter {info.checkpoint}",
        f"A LoRA adapter for {markdown_text(base_model)} ({spec.model.modality}), trained with raysearch. "
        f"It labels speech as: {markdown_text(', '.join(info.labels))}.",
        "```\nraysearch predict THIS_FOLDER clip.wav\n```",
        "`raysearch.json` has the question that it is asked and the token of each label.",
        "## Figures on dev, in points",
        f"W-F1 {figure(dev.wf1)} ({interval(dev.intervals['wf1'])}) and AVG gap {figure(dev.avg_gap)} "
        f"({interval(dev.intervals['avg_gap'])}), with approximate 95% intervals. "
        f"The largest gap in one class's recall is {figure(dev.worst_recall_gap)}.",
        Table(["Language", *FIGURE_NAMES.values()], by_language).markdown(),
        Table(["Language", "Group", *_GROUP_FIGURES.values()], by_group).markdown(),
        *(verdicts or ["No claim about this checkpoint has been tested on unseen data."]),
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits),
        "## Settings",
        Table(["Key", "Value"], settings).markdown(),
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"
