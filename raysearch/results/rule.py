"""Choosing one checkpoint, from dev figures alone."""

from dataclasses import dataclass, field, replace

import numpy as np

from raysearch import user_code
from raysearch.corpus.values.bands import column_of
from raysearch.errors import UserError
from raysearch.fairness.harm import SMALL_GAP
from raysearch.fairness.intervals import LEVEL
from raysearch.fairness.measures import SCORES
from raysearch.results.evidence import Evidence
from raysearch.results.front import Front, Point
from raysearch.results.view import View
from raysearch.results.wording import GAP_NAMES, MIX_TEXTS, noise_text, versus_head_text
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
    class_mix: str = "observed"
    each: list[str] = field(default_factory=list)  # attributes, for each of which the limits hold

    def __post_init__(self) -> None:
        for name in ("max_gap", "max_wf1_drop", "max_recall_gap", "max_group_drop"):
            value = getattr(self, name)
            if value is not None and not 0 <= value <= 100:
                raise UserError(f"--{name.replace('_', '-')} is {value:g}. It must be from 0 to 100 points.")

    def gap(self, row: Point) -> float:
        return (row.worst_language_gap if self.worst_language else row.gap) or 0

    def is_fairer(self, row: Point, erm: Point) -> bool:
        """By every attribute, if there are several."""
        if row.each_gap and erm.each_gap:
            return bool(np.less(row.each_gap[self.worst_language], erm.each_gap[self.worst_language]).all())
        return self.gap(row) < self.gap(erm)

    @property
    def view(self) -> View:
        return View(self.measure, self.class_mix, tuple(self.each))

    def as_judged_by(self, dev: Evidence) -> "Rule":
        return replace(self, measure=dev.measure, scored_by=dev.score, class_mix=dev.class_mix, each=list(dev.each))

    @property
    def gap_name(self) -> str:
        attributes = f" by {' and by '.join(map(column_of, self.each))}" if self.each else ""
        return "worst-language " * self.worst_language + GAP_NAMES[self.measure] + attributes

    @property
    def is_against_erm(self) -> bool:
        """Whether its claim is that the gap is smaller than ERM's. A cost, or a choice with no limit, must buy that."""
        return self.max_gap is None and (self.needs_erm or self.max_recall_gap is None)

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
            (self.max_wf1_drop, f"a dev {self.score_name} at most {{:g}} below ERM's"),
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
    return row.score >= erm.score and rule.is_fairer(row, erm)


def _beats(row: Point, head: Point, dev: Evidence) -> bool:
    """Beyond noise, in the score or a gap. Of many that are only as good as the head, some would seem better."""
    score = dev.estimate(row.name).minus(dev.estimate(head.name))["score"]
    gaps = (part.estimate(row.name).minus(part.estimate(head.name)).get("gap") for part in dev.parts.values())
    return score.interval[0] > 0 or any(gap and gap.interval[1] < 0 for gap in gaps)


def _erm_kept(rows: list[Point], erm: Point, dev: Evidence, rule: Rule) -> str:
    """Why a gap that is beyond noise stays. The head shows what closing it takes, or else the fairest checkpoint."""
    kept = f"is ERM: its {rule.gap_name} is beyond noise, but"
    fairer = [row for row in rows if rule.is_fairer(row, erm)]
    if not (shown := min(fairer, key=lambda row: (row.role != "head", rule.gap(row)), default=None)):
        return f"{kept} no checkpoint has a smaller one"
    harms = (part.harm(shown.name, erm.name) for part in dev.parts.values())
    if harm := next((own for own in harms if own.levelled_down), None):
        changes = " and ".join(f"{g.change.difference:+z.1f} for {n}" for n, g in harm.groups.items() if g.change)
        return (
            f"is ERM, since the {rule.gap_name} closes only by levelling down: {shown.name} changes W-F1 by {changes}"
        )
    return f"{kept} smaller ones cost {rule.score_name}, as --max-wf1-drop allows"


def _gains_out_of_fold(head: Point, erm: Point, dev: Evidence) -> bool:
    """Whether it beats the plain head on both counts once the training speakers count too, and dev allows that."""
    if not (dev.wider and (plain := dev.wider.head_like(erm.name))):
        return False
    wider = dev.wider.evidence()
    pairs = [[part.figures(name) for name in (head.name, plain)] for part in (wider, *wider.parts.values())]
    is_fairer = all((own.gap or 0) < (other.gap or 0) for own, other in pairs[1:])
    on_dev = dev.estimate(head.name).minus(dev.estimate(erm.name))["score"]
    return is_fairer and pairs[0][0].score >= pairs[0][1].score and on_dev.interval[1] >= 0


def _head_at_no_cost(rows: list[Point], erm: Point, dev: Evidence, rule: Rule) -> tuple[Point | None, str]:
    reason = f"has a smaller {rule.gap_name} than ERM at no cost in {rule.score_name}"
    head = next((row for row in rows if row.role == "head"), None)
    if head is None or _is_no_worse(head, erm, rule):
        return head, reason
    return head if _gains_out_of_fold(head, erm, dev) else None, f"{reason}, on dev and the training speakers together"


def _at_no_cost(rows: list[Point], erm: Point, dev: Evidence, rule: Rule) -> tuple[Point, str]:
    """Where a gap is within noise, some of many trials would always seem to close it. So only the head may try."""
    estimates = [part.estimate(erm.name) for part in dev.parts.values()]
    floors = (estimate.noise_floor(measure) for estimate in estimates for measure in (rule.measure, "avg_gap"))
    head, by_head = _head_at_no_cost(rows, erm, dev, rule)
    if not any(floor and floor.p_value < 1 - LEVEL for floor in floors):
        if not user_code.is_usable(rule.measure):
            return erm, f"is ERM, whose AVG gap is within noise. With --trust-code, its {rule.gap_name} is judged too"
        widest = max((estimate.interval("gap") or [0, 0] for estimate in estimates), key=lambda own: own[1])
        if head and dev.estimate(head.name).minus(dev.estimate(erm.name))["score"].interval[0] > 0:
            return head, f"has a clearly better {rule.score_name} than ERM, whose {rule.gap_name} is within noise"
        if head and dev.wider and widest[1] > SMALL_GAP:
            return head, f"{by_head}, though dev alone cannot tell that from noise"
        return erm, f"is ERM, whose {rule.gap_name} is {noise_text(1, widest)}"
    better = rule.undominated([row for row in rows if _is_no_worse(row, erm, rule)])
    best = max(better, key=lambda row: row.score - (rule.gap(row) + (row.avg_gap or 0)) / 2, default=None)
    if head and not (best and _beats(best, head, dev)):
        return head, by_head
    if best is None:
        return erm, _erm_kept(rows, erm, dev, rule)
    return best, f"gains most in {rule.score_name} and the {rule.gap_name} together, and is worse than ERM in neither"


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
        (chosen, reason), rule = _at_no_cost(rows, erm, dev, rule), replace(rule, max_wf1_drop=0)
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
