"""Limits on a checkpoint's dev figures, and the best checkpoint within them."""

from dataclasses import dataclass, field, replace

import numpy as np

from raysearch.corpus.values.bands import column_of
from raysearch.errors import UserError
from raysearch.fairness.measures import SCORES
from raysearch.results.front import Front, Point
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import View
from raysearch.results.wording import GAP_NAMES


@dataclass(frozen=True)
class Rule:
    """Limits on a checkpoint's figures, in points. If no limit is set, the spec's `search.select` decides."""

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
        """Return the gap that this rule goes by, or 0 if it is undefined."""
        return (row.worst_language_gap if self.worst_language else row.gap) or 0

    def is_fairer(self, row: Point, erm: Point) -> bool:
        """Return whether the checkpoint's gap is smaller than ERM's, for every attribute that is judged."""
        if row.each_gap and erm.each_gap:
            return bool(np.less(row.each_gap[self.worst_language], erm.each_gap[self.worst_language]).all())
        return self.gap(row) < self.gap(erm)

    @property
    def view(self) -> View:
        return View(self.measure, self.class_mix, tuple(self.each))

    def as_judged_by(self, dev: SplitMetrics) -> "Rule":
        """Return the same limits, with the measure, score, class mix and attributes of `dev`."""
        return replace(self, measure=dev.measure, scored_by=dev.score, class_mix=dev.class_mix, each=list(dev.each))

    @property
    def gap_name(self) -> str:
        """The gap in words, such as "worst-language AVG gap by age"."""
        name = GAP_NAMES[self.measure]
        if self.worst_language:
            name = f"worst-language {name}"
        *others, last = map(column_of, self.each or [""])
        if others:
            return f"{name} by each of {', '.join(others)} and {last}"
        return f"{name} by {last}" if last else name

    @property
    def is_against_erm(self) -> bool:
        """Whether the rule claims a smaller gap than ERM's.

        A rule that allows a cost, or that has no limit at all, must get a smaller gap in return.
        """
        return self.max_gap is None and (self.needs_erm or self.max_recall_gap is None)

    @property
    def score_name(self) -> str:
        return SCORES[self.scored_by]

    def group_drop(self, row: Point, erm: Point | None) -> float:
        """Return the most W-F1 that any group loses against ERM, or 0 if that was not measured."""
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
        """Return the total number of points by which a checkpoint misses the limits. It is 0 if they are met."""
        drop = erm.score - row.score if erm else 0
        pairs = (
            (self.gap(row), self.max_gap),
            (drop, self.max_wf1_drop),
            (row.worst_recall_gap, self.max_recall_gap),
            (self.group_drop(row, erm), self.max_group_drop),
        )
        return float(sum(max((value or 0) - limit, 0) for value, limit in pairs if limit is not None))

    def limits_text(self, source: str = "dev") -> str:
        """Put the limits in words. `source` stands before a figure's name, and says where it was measured."""
        limits = (
            (self.max_gap, f"a {source} {self.gap_name} of at most {{:g}}"),
            (self.max_wf1_drop, f"a {source} {self.score_name} at most {{:g}} below ERM's"),
            (self.max_recall_gap, "no per-class recall gap above {:g}"),
            (self.max_group_drop, "no group's W-F1 more than {:g} below its own under ERM"),
        )
        return " and ".join(text.format(limit) for limit, text in limits if limit is not None)

    def undominated(self, rows: list[Point]) -> list[Point]:
        """Return the front on this rule's gap, from the smallest gap to the best score, without ties."""
        kept: list[Point] = []
        for row in sorted(rows, key=lambda row: (self.gap(row), -row.score)):
            if not kept or row.score > kept[-1].score:
                kept.append(row)
        return kept


def erm_for(rule: Rule, front: Front, row: Point | None = None) -> Point | None:
    """Return the ERM checkpoint to compare with. Raise `UserError` if the rule needs one and there is none."""
    erm = front.baseline(row)
    if erm is None and rule.needs_erm:
        raise UserError("A limit on a drop counts from ERM, and this run has no ERM checkpoint. Use --max-gap.")
    return erm


def _knee(members: list[Point], rule: Rule) -> Point:
    """Return the point that bulges farthest from the line between the front's ends, on axes scaled to 0..1."""
    points = np.array([(row.score, rule.gap(row)) for row in members])
    scaled = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-12)
    bulge = scaled[:, 0] - scaled[:, 1]
    if bulge.max() < 1e-9:  # no point bulges, so a point of gap is worth a point of the score
        bulge = points[:, 0] - points[:, 1]
    return members[int(bulge.argmax())]


def choose(
    rows: list[Point], erm: Point | None, rule: Rule, dev: SplitMetrics | None = None
) -> tuple[Point | None, str]:
    """Return the best of `rows` within the rule's limits, or None, and the reason in words.

    `rows` must not hold collapsed checkpoints. A limit on the gap picks the best score, and a limit on a drop picks
    the smallest gap. Otherwise the knee of the front is chosen. With `dev`, on which the rows were judged, neither
    of those two gives up score for a gap that is smaller only within noise.
    """
    if not rows:
        return None, "No checkpoint is above the collapse line"
    members = rule.undominated([row for row in rows if rule.excess(row, erm) == 0])
    source = "cross-validated" if rows[0].judged_on == "folds" else "dev"
    limits = rule.limits_text(source)
    if not members:
        return None, f"No checkpoint has {limits}"
    among = f" among those with {limits}" if limits else ""
    if rule.max_gap is not None:
        return members[-1], f"has the best {source} {rule.score_name}{among}"
    if dev and len(offered := dev.worth_offering(members, rule.worst_language)) < len(members):
        members = offered[::-1]
        among += f", leaving out those that give up {rule.score_name} for no gap beyond noise"
    if rule.needs_erm:
        return members[0], f"has the smallest {source} {rule.gap_name}{among}"
    if len(members) == 1:
        return members[0], f"has both the best {source} {rule.score_name} and the smallest {rule.gap_name}{among}"
    reason = f"is the knee of the front{among}, where a smaller gap starts to cost most {rule.score_name}"
    return _knee(members, rule), reason
