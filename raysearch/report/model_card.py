"""The README of an exported checkpoint."""

import json
from pathlib import Path, PurePath

from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.fairness.measures import SCORES
from raysearch.report.table_formats import Table, markdown_text
from raysearch.results.choice import standing_choice
from raysearch.results.evidence import Assessed, AssessedMetrics
from raysearch.results.front import Front
from raysearch.results.verdicts import verdicts_on
from raysearch.results.wording import (
    FIGURE_NAMES,
    FOLDS,
    GAP_NAMES,
    figure,
    harm_text,
    interval,
    setting,
    versus_head_text,
)
from raysearch.runs.exported import ExportInfo
from raysearch.runs.folder import RunFolder
from raysearch.runs.heads import is_head

_GROUP_FIGURES = {"count": "Utterances", "wf1": "W-F1", "acc": "Accuracy", "tpr": "TPR", "fpr": "FPR"}
_CAVEATS: tuple[str, ...] = (
    "one_speaker",
    "few_speakers",
    "few_utterances",
    "one_group",
    "few_emotions",
    "shared_speakers",
    "unknown_group",
)
_CAVEATS += ("identical_audio", "label_skew", "no_speakers", "no_agreement")


def _front_matter(info: ExportInfo, base_models: list[str]) -> str:
    """No pipeline of transformers loads a composed adapter, and a folder on this machine is no model of the hub."""
    names = [name for name in dict.fromkeys(base_models) if not Path(name).is_absolute()]
    fields: dict[str, object] = {
        "tags": ["lora"] * (not info.merged and not is_head(info.checkpoint))
        + ["speech-emotion-recognition", "raysearch"],
        "base_model": names,
    }
    classifies = info.spec.model.backbone in ON_ANY_ENCODER
    if info.merged or not (classifies or is_head(info.checkpoint)):
        fields["library_name"] = "transformers" if info.merged else "peft"
        fields["pipeline_tag"] = "audio-classification" if classifies else "audio-text-to-text"
    return "\n".join(["---", *(f"{key}: {json.dumps(value)}" for key, value in fields.items() if value), "---"])


def _usage(info: ExportInfo) -> list[str]:
    backbone, flag = info.spec.model.backbone, " --trust-code" * (info.spec.model.backbone in info.spec.code)
    command = f"```\nraysearch predict THIS_FOLDER clip.wav{flag}\n```"
    if is_head(info.checkpoint) and not info.merged:
        return [command]
    if not (info.merged and backbone in ON_ANY_ENCODER):
        return [command, "`raysearch.json` has the question that it is asked and the token of each label."]
    own_code = ", trust_remote_code=True" * (
        backbone == "composed" or info.spec.model.linear_head in ("start", "alone")
    )
    call = f'transformers.pipeline("audio-classification", "THIS_FOLDER"{own_code})("clip.wav")'
    return [command, "Or, with transformers alone:", f"```python\n{call}\n```"]


def _base_weights(info: ExportInfo) -> list[str]:
    rows = [[pin.name, pin.revision, *file] for pin in info.models for file in pin.weights.items()]
    return ["## Base weights", Table(["Model", "Revision", "File", "SHA-256"], rows).markdown()] if rows else []


def _claims(run: RunFolder, checkpoint: str) -> list[str]:
    found = []
    for verdict, row in verdicts_on(run, checkpoint):
        gap_name = GAP_NAMES[verdict.rule.measure]
        erm = f" ERM's are {verdict.erm.score:.1f} and {verdict.erm.gap:.1f}." if verdict.erm else ""
        harm = [*row.harm.alerts, harm_text(row.harm)] if row.harm else []
        outcome = "Confirmed" if row.passed else "Could not confirm"
        found.append(
            f"**{outcome}** on the test split (its use {verdict.test_uses}): "
            f"{verdict.claim}. Test {verdict.rule.score_name} is {row.score:.1f}, "
            f"and the {gap_name} {row.gap:.1f}.{erm} " + markdown_text(" ".join(harm + verdict.caveats))
        )
    return found or ["**No claim is confirmed.** None has been tested for this checkpoint on unseen data."]


def model_card(
    run: RunFolder, info: ExportInfo, dev: AssessedMetrics, assessed: Assessed, base_models: list[str]
) -> str:
    spec, languages, data, harm = info.spec, dev.languages, run.data_summary(), assessed.harm
    kind = "A linear head on" if assessed.is_head else "A whole model, from" if info.merged else "A LoRA adapter for"
    versus_head = assessed.versus_head if assessed.role != "head" else None
    score = spec.search.score
    group, choice = markdown_text(" & ".join(spec.data.group)), standing_choice(run, Front.of_run(run))
    counts = [[c.split, c.language, c.group or "unknown", c.count, c.speakers or None] for c in data.cells]
    sources = ", ".join(PurePath(path.partition("?")[0]).name for path in run.info.spec.data.manifest)
    settings = [[key, setting(value)] for key, value in spec.effective().items() if value is not None]
    by_language = [
        [name, *(getattr(own, key) for key in FIGURE_NAMES)]
        for name, own in (*languages.items(), *[("Mean", dev)] * (len(languages) > 1))
    ]
    by_group = [
        [language, name, *(getattr(own, key) for key in _GROUP_FIGURES)]
        for language, figures in languages.items()
        for name, own in figures.groups.items()
    ]
    limits = [
        *(["It was trained on synthetic speech, and says nothing of real voices."] if run.info.synthetic else []),
        *([FOLDS] if run.has_folds else []),
        "Dev figures are optimistic, because the checkpoint was chosen on them."
        if choice.checkpoint == info.checkpoint and not choice.was_named
        else "The checkpoint was named by hand. If its dev figures played a part in that, they are optimistic.",
        f"The gaps are between values of {group} in this data. They do not show that the model is fair in other ways.",
        "A label is what the corpus' labellers heard or its actors were asked to play, not what a person feels.",
        f"It hears the first {spec.data.max_seconds:g} s of a clip, and always answers with one of its labels.",
        *[f"A Whisper classifier hears only {spec.model.window_seconds} s."] * (spec.model.backbone == "classifier"),
        *(markdown_text(p.message) for p in data.problems if p.kind in _CAVEATS),
    ]
    parts = [
        _front_matter(info, base_models),
        f"# Speech emotion {'model' if info.merged or assessed.is_head else 'adapter'} {info.checkpoint}",
        *(f"**{markdown_text(alert)}**" for alert in harm.alerts),
        f"{kind} "
        f"{markdown_text(' with '.join(dict.fromkeys(base_models)))} ({spec.model.modality}), "
        f"trained with raysearch. It labels speech as: {markdown_text(', '.join(info.labels))}.",
        *_usage(info),
        *_base_weights(info),
        "## What unseen data has confirmed",
        *_claims(run, info.checkpoint),
        "## Data",
        f"{data.utterances} {'synthetic ' * run.info.synthetic}utterances, "
        f"from {markdown_text(sources) or 'a manifest'}.",
        Table(["Split", "Language", "Group", "Utterances", "Speakers"], counts).markdown(),
        "## Figures on dev, in points",
        f"{SCORES[score]} {figure(getattr(dev, score))} ({interval(dev.intervals[score])}) "
        f"and AVG gap {figure(dev.avg_gap)} "
        f"({interval(dev.intervals['avg_gap'])}), with approximate 95% intervals. "
        "Changes are from plain training (ERM).",
        markdown_text(harm_text(harm)),
        *([f"{versus_head_text(versus_head, SCORES[score])}."] if versus_head else []),
        Table(["Language", *FIGURE_NAMES.values()], by_language).markdown(),
        Table(["Language", "Group", *_GROUP_FIGURES.values()], by_group).markdown(),
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits),
        "## Settings",
        Table(["Key", "Value"], settings).markdown(),
    ]
    return "\n\n".join(part.strip() for part in parts) + "\n"
