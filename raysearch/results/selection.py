"""One checkpoint of a front, by limits or by the spec's own rule, and the reason in words."""

from dataclasses import replace

from raysearch.results.evidence import Evidence
from raysearch.results.front import Front, Point
from raysearch.results.no_cost import NoCost
from raysearch.results.rule import Rule, choose, erm_for
from raysearch.results.wording import MIX_TEXTS, versus_head_text
from raysearch.schema import Record


class Selection(Record):
    chosen: Point | None
    reason: str
    closest: Point | None  # if none meets the limits
    erm: Point | None
    rule: Rule


def _beside_the_head(chosen: Point, front: Front, dev: Evidence, rule: Rule) -> str:
    if chosen.is_head:
        return ". It is a linear head on the encoder's features" + ", and no trial is clearly better" * bool(
            front.by_trial()
        )
    if (head := front.reference("head")) is None:
        return ""
    text = f". {versus_head_text(dev.estimate(chosen.name).minus(dev.estimate(head.name)), chosen)}"
    is_better = head.score > chosen.score and rule.gap(head) <= rule.gap(chosen) and not front.heads_compete
    return text + ". The head beats it on both, but is no adapter. `--checkpoint head` takes it" * is_better


def select(front: Front, dev: Evidence, rule: Rule, default: str = "knee") -> Selection:
    """`default` is the spec's `search.select`."""
    rule = rule.as_judged_by(dev)
    erm, rows = erm_for(rule, front), front.eligible
    chosen, reason = choose(rows, erm, rule)
    if default == "no_cost" and not rule.has_limits and erm and erm in rows:
        (chosen, reason), rule = NoCost(rows, erm, dev, rule).choice(), replace(rule, max_wf1_drop=0)
    closest = None if chosen else min(rows, key=lambda row: (rule.excess(row, erm), -row.score), default=None)
    if shown := chosen or closest:
        figures = (
            f"{rule.score_name} {shown.score:.1f}, {rule.gap_name} {'at most ' * bool(rule.each)}{rule.gap(shown):.1f}"
        )
        figures += MIX_TEXTS[rule.class_mix]
        reason = (
            f"{shown.name} {reason} ({figures})"
            if chosen
            else (f"{reason}. Closest is {shown.name} ({figures}), {rule.excess(shown, erm):.1f} points short")
        )
    if rule.worst_language and (alone := sorted(dev.languages - set(dev.languages_with_a_gap))):
        reason += f". That says nothing of {', '.join(alone)}, where dev has no two groups to compare"
    if chosen:
        erm, reason = front.baseline(chosen), reason + _beside_the_head(chosen, front, dev, rule)
    return Selection(chosen=chosen, reason=f"{reason}.", closest=closest, erm=erm, rule=rule)
