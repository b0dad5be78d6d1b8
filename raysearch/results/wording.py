"""Figures and settings in words, the same in the terminal and in the report."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from raysearch.config.settings import ERM, training_of
from raysearch.corpus.utterances import NO_LANGUAGE
from raysearch.errors import some
from raysearch.fairness.harm import SMALL_GAP, Harm
from raysearch.fairness.intervals import LEVEL, Difference
from raysearch.fairness.measures import SCORES, measure_of
from raysearch.fairness.metrics import COMPARABLE, Observed
from raysearch.fairness.speakers import Lack, lacking_text
from raysearch.results.front import Front, Point

ROLES = {
    "erm": "ERM",
    "paper": "the paper's settings",
    "head": "probe, corrected",
    "plain_head": "probe, ERM",
}
MODEL_NAMES = {"probe": "probes", "fine_tuned": "fine-tuned trials"}
KIND_NAMES = {"probe": "probe", "fine_tuned": "fine-tuned"}
FIGURE_NAMES = {
    "wf1": "W-F1",
    "acc": "Accuracy",
    "tpr_gap": "TPR gap",
    "fpr_gap": "FPR gap",
    "wf1_gap": "W-F1 gap",
    "acc_gap": "Accuracy gap",
    "avg_gap": "AVG gap",
}


class _GapNames(dict[str, str]):
    def __missing__(self, measure: str) -> str:
        return measure_of(measure).title


GAP_NAMES = _GapNames()
MIX_TEXTS = {"observed": "", "equal": ", at an equal class mix"}
JUDGED_TEXTS = {"dev": "on dev", "folds": "out of fold"}
NEEDS_TRUST = (
    "The gap is measured by code that this run names, which was not imported. So the gaps are as they were recorded, "
    "with no intervals and no noise floor. If you trust that code, add --trust-code."
)
FOLDS = (
    "Dev figures are from cross-validation: each utterance outside the test split was labelled by a model that had "
    "not been trained on its fold. What is tested and exported is the same setting, refitted on all folds."
)
REFIT = (
    "Its figures outside the test split are its setting's: each clip was labelled by a model that had not been fitted "
    "on its fold. What is tested and exported was refitted on train and dev, so it has seen both."
)
SIDES = (
    "Intervals are two-sided, and a claim's bounds are one-sided; both are approximate, at 95%. A claim can fail on "
    "one side only, so its bound is the tighter of the two."
)


def figure_names(score: str) -> dict[str, str]:
    """Return the column titles of a table by language: the search's score, and then the paper's figures."""
    return {score: SCORES[score]} | FIGURE_NAMES


def figure(value: float | None, digits: int = 1) -> str:
    return "–" if value is None else f"{value:.{digits}f}"


def interval(bounds: list[float] | None) -> str:
    return "–" if not bounds else f"{bounds[0]:.1f} to {bounds[1]:.1f}"


def change(difference: Difference | None) -> str:
    return "–" if difference is None else f"{difference.difference:+z.1f} ({interval(difference.interval)})"


def versus_probe_text(versus: Mapping[str, Difference], row: Point) -> str:
    """Say how a checkpoint differs from the corrected probe."""
    text = f"From the corrected probe, {SCORES[row.scored_by]} differs by {change(versus['score'])}"
    if "gap" in versus and not row.each_gap:
        text += f" and the {GAP_NAMES[row.measure]} by {change(versus['gap'])}"
    return text


def noise_text(p_value: float, bounds: list[float] | None) -> str:
    """Say whether a gap is beyond noise. A gap within noise may be small, or only badly measured."""
    if p_value < 1 - LEVEL:
        return "beyond noise"
    if not bounds:
        return "within noise"
    if bounds[1] <= SMALL_GAP:
        return f"within noise, and shown to be small (at most {bounds[1]:.1f})"
    return f"within noise, but there is too little data to say that it is small: it may be up to {bounds[1]:.1f}"


def observed_text(observed: Observed) -> str:
    return f"As observed, W-F1 is {observed.wf1:.1f} and the AVG gap {figure(observed.avg_gap)}."


def left_out_of_gaps(too_small: Sequence[str], unweighed: Sequence[str], class_mix: str) -> list[str]:
    """Return notes on the cells that are too small for a gap, and on the classes that a group lacks."""
    notes = []
    if too_small:
        notes.append(f"Too few utterances to measure, and so in no gap: {some(too_small)}.")
    if unweighed:
        if class_mix == "equal":
            effect = "cannot be weighed, and counts for the score alone"
        else:
            effect = "has no recall to compare"
        notes.append(f"There is no {some(unweighed)}. A class that a group lacks {effect}.")
    return notes


def first_answer_text(front: Front, chosen: str, location: str) -> str:
    references = {"ERM": front.reference("plain_head"), "the corrected probe": front.reference("head")}
    figures = "; ".join(
        f"{title} has {SCORES[front.scored_by]} {row.score:.1f} and {GAP_NAMES[front.measure]} {figure(row.gap)}"
        for title, row in references.items()
        if row
    )
    command = f"raysearch export {shlex.quote(location)}" + ("" if chosen else " --checkpoint head")
    offer = f"`{command} --out FOLDER` exports {chosen or 'head'} now"
    judged = JUDGED_TEXTS[front.judged_on] + MIX_TEXTS[front.class_mix]
    return f"First answer, from linear probes, {judged}: {figures}. {offer}."


def confirmable_text(limit: float | None, gap_name: str, lacks: Sequence[Lack] = ()) -> str:
    if lacks:
        return f"`confirm` will test nothing on this test split: {lacking_text(lacks)}"
    if limit is None:
        return (
            f"No {gap_name} could be confirmed: that takes a test split, with audio of its own, in which a language "
            f"has two groups to compare. {COMPARABLE}"
        )
    return (
        f"For a model with no true {gap_name}, the test split would confirm a limit of about {limit:.1f} points half "
        "of the time. A smaller limit can pass too, but less often."
    )


def behind_text(harm: Harm) -> str:
    return f"At an equal class mix, the group behind is {harm.behind}."


def harm_text(harm: Harm) -> str:
    """Say what each group's W-F1 is, which group is behind, and where the largest recall gap is."""
    groups = []
    for name, group in harm.groups.items():
        text = f"{name} {group.wf1:.1f}"
        if group.change and any(group.change.interval):
            text += f", a change of {change(group.change)}"
        groups.append(text)
    sentences = []
    if groups:
        sentences.append(f"W-F1 by group: {'; '.join(groups)}.")
    if harm.behind:
        sentences.append(behind_text(harm))
    if recall := harm.recall_gap:
        where = "" if recall.language == NO_LANGUAGE else f" in {recall.language}"
        sentences.append(
            f"The largest recall gap is {recall.gap:.1f} ({interval(recall.interval)}), on {recall.label}{where}, "
            f"with {recall.behind} behind; it is {noise_text(recall.p_value, recall.interval)}."
        )
    return " ".join(sentences)


def setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def settings_text(row: Point) -> str:
    """Say what sets a checkpoint's trial apart from the others."""
    if row.role:
        title = "probe, the paper's settings" if row.is_probe and row.role == "paper" else ROLES[row.role]
        return ", ".join([title, *named(training_of(row.settings))])
    if row.in_trunk:
        return "the trunk, with no penalty"
    has_erm_settings = ERM.items() <= row.settings.items()
    shown = {key: value for key, value in row.settings.items() if not key.startswith("objective.mode")}
    if has_erm_settings and row.plain:
        name = "ERM"
        shown = {key: value for key, value in shown.items() if not key.startswith("objective.")}
    elif has_erm_settings:
        name = "no penalty"
        shown = {key: value for key, value in shown.items() if key not in ERM}
    else:
        name = row.mode
    return ", ".join([f"probe, {name}" if row.is_probe else name, *named(shown)])


def named(settings: Mapping[str, Any]) -> list[str]:
    """Return each setting as "key value", without its section. The caller has already said if it is a probe."""
    shown = {key: value for key, value in settings.items() if (key, value) != ("model.backbone", "probe")}
    return [f"{key.partition('.')[2].removeprefix('probe.')} {setting(value)}" for key, value in shown.items()]


def savings(epochs: Mapping[str, float], stopped: int) -> str:
    trained, shared, left_out = (f"{round(epochs[name], 1):g}" for name in ("trained", "shared", "stopped"))
    return (
        f"Epochs: {trained} trained, {shared} shared with another trial, "
        f"and {left_out} left out by stopping {stopped} trial(s) early."
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
