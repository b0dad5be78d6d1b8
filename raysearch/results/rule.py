"""Choosing one checkpoint, from dev figures alone."""

from dataclasses import dataclass, replace

import numpy as np

from raysearch import user_code
from raysearch.errors import UserError
from raysearch.fairness.intervals import LEVEL
from raysearch.fairness.measures import SCORES
from raysearch.results.evidence import Evidence
from raysearch.results.front import Front, Point
from raysearch.results.wording import GAP_NAMES, versus_head_text
from raysearch.schema import Record


@dataclass(frozen=True)
class Rule:
    """Limits, in points. With none, the spec's `search.select` decides."""

    max_gap: float | None = None
    max_wf1_drop: float | None = None
    max_recall_gap: float | None = None
    worst_language: bool = False  # the gap is that of the worst language and not the mean
    measure: str = "avg_gap"
    max_group_drop: float | None = None
    scored_by: str = "wf1"  # the score that `max_wf1_drop` limits

    def __post_init__(self) -> None:
        for name in ("max_gap", "max_wf1_drop", "max_recall_gap", "max_group_drop"):
            value = getattr(self, name)
            if value is not None and not 0 <= value <= 100:
                raise UserError(f"--{name.replace('_', '-')} is {value:g}. It must be from 0 to 100 points.")

    def gap(self, row: Point) -> float:
        return (row.worst_language_gap if self.worst_language else row.gap) or 0

    @property
    def gap_name(self) -> str:
        return "worst-language " * self.worst_language + GAP_NAMES[self.measure]

    @property
    def score_name(self) -> str:
        return SCORES[self.scored_by]

    def group_drop(self, row: Point, erm: Point | None) -> float:
        if not (erm and erm.group_wf1s and row.group_wf1s):
            return 0
        return float(np.nanmax(np.subtract(erm.group_wf1s[self.worst_language], row.group_wf1s[self.worst_language])))

    @property
    def needs_erm(self) -> bool:
        return self.max_wf1_drop is not None or self.max_group_drop is not None

    @property
    def has_limits(self) -> bool:
        return bool(self.limits_text())

    def excess(self, row: Point, erm: Point | None) -> float:
        """By how many points, in all, a checkpoint misses the limits."""
        drop = erm.score - row.score if erm else 0
        pairs = (
            (self.gap(row), self.max_gap),
            (drop, self.max_wf1_drop),
            (row.worst_recall_gap, self.max_recall_gap),
            (self.group_drop(row, erm), self.max_group_drop),
        )
        return float(sum(max((value or 0) - limit, 0) for value, limit in pairs if limit is not None))

    def limits_text(self) -> str:
        limits = (
            (self.max_gap, f"a dev {self.gap_name} of at most {{:g}}"),
            (self.max_wf1_drop, f"a dev {self.score_name} within {{:g}} points of ERM's"),
            (self.max_recall_gap, "no per-class recall gap above {:g}"),
            (self.max_group_drop, "no group's W-F1 more than {:g} below its own under ERM"),
        )
        return " and ".join(text.format(limit) for limit, text in limits if limit is not None)

    def undominated(self, rows: list[Point]) -> list[Point]:
        """The front on this rule's gap, from the smallest gap to the best score, without ties."""
        kept: list[Point] = []
        for row in sorted(rows, key=lambda row: (self.gap(row), -row.score)):
            if not kept or row.score > kept[-1].score:
                kept.append(row)
        return kept


class Selection(Record):
    chosen: Point | None
    reason: str
    closest: Point | None  # if none meets the limits
    erm: Point | None
    rule: Rule


def erm_for(rule: Rule, front: Front, row: Point | None = None) -> Point | None:
    erm = front.baseline(row)
    if erm is None and rule.needs_erm:
        raise UserError("A limit on a drop counts from ERM, and this run has no ERM checkpoint. Use --max-gap.")
    return erm


def _knee(members: list[Point], rule: Rule) -> Point:
    """The point that bulges farthest from the line between the front's ends, each axis scaled to its range."""
    points = np.array([(row.score, rule.gap(row)) for row in members])
    scaled = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    bulge = scaled[:, 0] - scaled[:, 1]
    if bulge.max() < 1e-9:  # no point bulges, so a point of gap is worth a point of the score
        bulge = points[:, 0] - points[:, 1]
    return members[int(bulge.argmax())]


def choose(rows: list[Point], erm: Point | None, rule: Rule) -> tuple[Point | None, str]:
    """The choice among checkpoints that are not collapsed, and its reason."""
    members = rule.undominated([row for row in rows if rule.excess(row, erm) == 0])
    if not members:
        return (
            None,
            f"No checkpoint has {rule.limits_text()}" if rows else "No checkpoint is above the collapse line",
        )
    among = f" among those with {rule.limits_text()}" if rule.limits_text() else ""
    if rule.max_gap is not None:
        return members[-1], f"has the best dev {rule.score_name}{among}"
    if rule.needs_erm:
        return members[0], f"has the smallest dev {rule.gap_name}{among}"
    if len(members) == 1:
        return members[0], f"has both the best dev {rule.score_name} and the smallest {rule.gap_name}{among}"
    return _knee(
        members, rule
    ), f"is the knee of the front{among}, where a smaller gap starts to cost most {rule.score_name}"


def _is_no_worse(row: Point, erm: Point, rule: Rule) -> bool:
    return row.score >= erm.score and rule.gap(row) < rule.gap(erm)


def _beats(row: Point, head: Point, dev: Evidence) -> bool:
    """Beyond noise, in the score or the gap. Of many that are only as good as the head, some would seem better."""
    versus = dev.estimate(row.name).minus(dev.estimate(head.name))
    return versus["score"].interval[0] > 0 or ("gap" in versus and versus["gap"].interval[1] < 0)


def _at_no_cost(rows: list[Point], erm: Point, dev: Evidence, rule: Rule) -> tuple[Point, str]:
    """A gap within noise is left alone: among many checkpoints, some would always seem to close it."""
    floors = (dev.estimate(erm.name).noise_floor(measure) for measure in (rule.measure, "avg_gap"))
    head = next((row for row in rows if row.role == "head" and _is_no_worse(row, erm, rule)), None)
    if not any(floor and floor.p_value < 1 - LEVEL for floor in floors):
        if head and dev.estimate(head.name).minus(dev.estimate(erm.name))["score"].interval[0] > 0:
            return head, f"has a clearly better {rule.score_name} than ERM, whose gap is within noise"
        if not user_code.is_usable(rule.measure):
            return erm, f"is ERM, whose AVG gap is within noise. With --trust-code, its {rule.gap_name} is judged too"
        return erm, "is ERM, whose gap is within noise, so there is none to close"
    better = [row for row in rule.undominated(rows) if _is_no_worse(row, erm, rule)]
    if not better:
        return (
            erm,
            f"is ERM: its gap is beyond noise, but smaller ones cost {rule.score_name}, as --max-wf1-drop allows",
        )
    best = max(better, key=lambda row: row.score - (rule.gap(row) + (row.avg_gap or 0)) / 2)
    if head and not _beats(best, head, dev):
        return head, f"has a smaller gap than ERM at no cost in {rule.score_name}"
    return best, f"gains most in {rule.score_name} and the gap together, and is worse than ERM in neither"


def _beside_the_head(chosen: Point, front: Front, dev: Evidence, rule: Rule) -> str:
    if chosen.is_head:
        return ". It is a linear head on the encoder's features" + ", and no trial is clearly better" * bool(
            front.by_trial()
        )
    if (head := front.reference("head")) is None:
        return ""
    text = f". {versus_head_text(dev.estimate(chosen.name).minus(dev.estimate(head.name)), rule.score_name)}"
    is_better = head.score > chosen.score and rule.gap(head) <= rule.gap(chosen) and not front.heads_compete
    return text + ". The head beats it on both, but is no adapter. `--checkpoint head` takes it" * is_better


def select(front: Front, dev: Evidence, rule: Rule, default: str = "knee") -> Selection:
    """`default` is the spec's `search.select`."""
    rule = replace(rule, measure=front.measure, scored_by=front.scored_by)
    erm, rows = erm_for(rule, front), front.eligible
    chosen, reason = choose(rows, erm, rule)
    if default == "no_cost" and not rule.has_limits and erm and erm in rows:
        (chosen, reason), rule = _at_no_cost(rows, erm, dev, rule), replace(rule, max_wf1_drop=0)
    closest = None if chosen else min(rows, key=lambda row: (rule.excess(row, erm), -row.score), default=None)
    if shown := chosen or closest:
        figures = f"{rule.score_name} {shown.score:.1f}, {rule.gap_name} {rule.gap(shown):.1f}"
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
