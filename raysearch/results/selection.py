"""Selecting one checkpoint of a front, by the user's limits or by the spec's rule, and giving the reason in words."""

from dataclasses import replace

from raysearch import user_code
from raysearch.results.front import Front, Point
from raysearch.results.no_cost import choose_at_no_cost, spares_those_behind
from raysearch.results.rule import Rule, choose, erm_for
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.wording import MIX_TEXTS, noise_text, versus_probe_text
from raysearch.runs.records import Why
from raysearch.schema import Record


class Selection(Record):
    """The selected checkpoint, the reason for it, and the ERM checkpoint that it is compared with."""

    chosen: Point | None
    why: Why | None  # None if there is none to choose
    reason: str
    closest: Point | None  # if none meets the limits
    erm: Point | None
    rule: Rule


def select(
    front: Front, dev: SplitMetrics, rule: Rule, default: str = "knee", folds: SplitMetrics | None = None
) -> Selection:
    """Select one checkpoint of `front`, which was judged on `dev`.

    `default` is the spec's `search.select`, and applies if `rule` has no limits. `folds` has the probes' out-of-fold
    answers, if those cover more utterances than `dev`.
    """
    rule = rule.as_judged_by(dev)
    erm = erm_for(rule, front)
    rows = front.eligible

    chosen: Point | None
    why: Why | None = None
    if default == "no_cost" and not rule.has_limits and erm and erm in rows:
        chosen, why = choose_at_no_cost(front, erm, dev, folds or dev, rule)
        reason = _no_cost_text(why, chosen, front, dev, rule)
        rule = replace(rule, max_wf1_drop=0)
    else:
        chosen, reason = choose(rows, erm, rule, dev)
        if chosen is not None:
            why = "limits" if rule.has_limits else "knee"

    closest = None
    if chosen:
        reason = f"{chosen.name} {reason} ({_figures_text(chosen, rule)})"
    elif rows:
        closest = min(rows, key=lambda row: (rule.excess(row, erm), -row.score))
        short = rule.excess(closest, erm)
        reason += f". Closest is {closest.name} ({_figures_text(closest, rule)}), {short:.1f} points short"
    if rule.worst_language:
        uncompared = sorted(dev.languages - set(dev.languages_with_a_gap))
        if uncompared:
            reason += f". That says nothing of {', '.join(uncompared)}, where dev has no two groups to compare"
    if chosen:
        erm = front.baseline(chosen)
        reason += _versus_probe_text(chosen, front, dev, rule)
    return Selection(chosen=chosen, why=why, reason=f"{reason}.", closest=closest, erm=erm, rule=rule)


def _figures_text(row: Point, rule: Rule) -> str:
    at_most = "at most " if rule.each else ""
    return f"{rule.score_name} {row.score:.1f}, {rule.gap_name} {at_most}{rule.gap(row):.1f}{MIX_TEXTS[rule.class_mix]}"


def _versus_probe_text(chosen: Point, front: Front, dev: SplitMetrics, rule: Rule) -> str:
    """Return the end of a reason, which compares the choice with the corrected probe."""
    if chosen.is_probe:
        return ". It is a linear probe on the encoder's features"
    probe = front.reference("head")
    if probe is None:
        return ""
    differences = dev.estimate(chosen.name).minus(dev.estimate(probe.name))
    text = f". {versus_probe_text(differences, chosen)}"
    if probe.score > chosen.score and rule.gap(probe) <= rule.gap(chosen) and not front.probes_compete:
        text += ". That probe beats it on both, but is no adapter. `--checkpoint head` takes it"
    return text


def _no_cost_text(why: Why, chosen: Point, front: Front, dev: SplitMetrics, rule: Rule) -> str:
    gap = rule.gap_name
    score = rule.score_name
    if why == "simplest":
        speakers = "" if front.judged_on == "folds" else ", over all speakers that the probes have answered out of fold"
        return f"is the simplest model with a smaller {gap} than ERM at no cost in {score}{speakers}"
    if why == "no_cost":
        return f"gains most in {score} and the {gap} together, and is worse than ERM in neither"
    if why == "beyond_noise":
        return f"is better beyond noise than any simpler model, and worse than ERM neither in {score} nor in the {gap}"
    if why == "erm_is_best":
        return _why_erm_stays(chosen, front, dev, rule)
    if not user_code.is_usable(rule.measure):
        return f"is ERM, whose AVG gap is within noise. With --trust-code, its {gap} is judged too"
    intervals = (part.estimate(chosen.name).interval("gap") or [0, 0] for part in dev.parts.values())
    return f"is ERM, whose {gap} is {noise_text(1, max(intervals, key=lambda interval: interval[1]))}"


def _why_erm_stays(erm: Point, front: Front, dev: SplitMetrics, rule: Rule) -> str:
    """Explain why ERM is chosen although its gap is beyond noise.

    The example of what closing the gap costs is the corrected probe if that is fairer, or else the fairest checkpoint.
    """
    kept = f"is ERM: its {rule.gap_name} is beyond noise, but"
    fairer = [row for row in front.eligible if rule.is_fairer(row, erm)]
    if not fairer:
        return f"{kept} no checkpoint has a smaller one"
    probe = front.reference("head")
    shown = probe if probe and probe in fairer else min(fairer, key=rule.gap)
    harms = [part.harm(shown.name, erm.name) for part in dev.parts.values()]
    if any(harm.levelled_down for harm in harms):
        how = "by levelling down"
    elif not any(spares_those_behind(row, erm, dev) for row in fairer):
        how = "by levelling down, at the cost of the group behind"
    else:
        return f"{kept} no checkpoint clearly narrows it at no cost in {rule.score_name}. --max-wf1-drop allows a cost"
    groups = [(name, group.change) for harm in harms for name, group in harm.groups.items()]
    changes = " and ".join(f"{change.difference:+z.1f} for {name}" for name, change in groups if change)
    return f"is ERM, since the {rule.gap_name} closes only {how}: {shown.name} changes W-F1 by {changes}"
