"""The rule `no_cost`: the simplest checkpoint that is fairer than ERM at no cost, unless another is clearly better."""

from collections.abc import Iterator

from raysearch import user_code
from raysearch.fairness.intervals import LEVEL
from raysearch.fairness.metrics import group_behind, group_rates, group_wf1s
from raysearch.results.front import Front, Point
from raysearch.results.rule import Rule
from raysearch.results.split_metrics import SplitMetrics
from raysearch.runs.records import Why


def choose_at_no_cost(
    front: Front, erm: Point, dev: SplitMetrics, folds: SplitMetrics, rule: Rule
) -> tuple[Point, Why]:
    """Return the checkpoint that the rule `no_cost` chooses, and why.

    Among hundreds of settings, some always seem better by luck. So the corrected probe, which was named beforehand,
    only has to be no worse than ERM. Any other setting must beat the choice so far beyond noise.

    `folds` has the most utterances that the probes have answered out of fold, and may be `dev` itself.
    """
    ranked = sorted(front.eligible, key=lambda row: merit(row, rule), reverse=True)
    best = next((row for row in ranked if is_no_worse(row, erm, dev, rule)), None)
    corrected_probe = front.reference("head")
    plain_probe = front.reference("plain_head")

    chosen = erm
    why: Why = "erm_is_best" if _has_a_gap(erm, dev, rule) else "within_noise"
    if corrected_probe and plain_probe and front.probes_compete and corrected_probe in ranked:
        if _is_worth_it(folds.measured(corrected_probe), folds.measured(plain_probe), folds, rule):
            chosen = corrected_probe
            why = "simplest"
        if best:
            answered_by_both = folds if best.is_probe and chosen.is_probe else dev
            if beats(best, chosen, answered_by_both, among=len(ranked)):
                return best, "beyond_noise"
    elif best and why == "erm_is_best":
        return best, "no_cost"
    return chosen, why


def merit(row: Point, rule: Rule | None = None) -> float:
    """Return the score minus the mean of the rule's gap and the AVG gap, so a point of each is worth the same."""
    return row.score - ((rule or Rule()).gap(row) + (row.avg_gap or 0)) / 2


def is_no_worse(row: Point, erm: Point, split: SplitMetrics, rule: Rule) -> bool:
    """Return whether `row` has a smaller gap than ERM, and at least its score, overall and for the group behind."""
    return row.score >= erm.score and _is_fairer(row, erm, split, rule) and spares_those_behind(row, erm, split)


def beats(row: Point, other: Point, split: SplitMetrics, among: int) -> bool:
    """Return whether `row` beats `other` beyond noise in the score or in a gap, and is worse in neither.

    `row` is the best of `among` candidates, so the intervals are widened by Bonferroni's correction.
    """
    gain = split.estimate(row.name).minus(split.estimate(other.name))["score"]
    changes = (part.estimate(row.name).minus(part.estimate(other.name)).get("gap") for part in split.parts.values())
    gaps = [change for change in changes if change]
    is_more_accurate = gain.sign_beyond_noise(among) > 0
    is_fairer = any(gap.sign_beyond_noise(among) < 0 for gap in gaps)
    if is_more_accurate:
        return not any(gap.interval[0] > 0 for gap in gaps)
    return is_fairer and gain.difference >= 0


def spares_those_behind(row: Point, erm: Point, split: SplitMetrics) -> bool:
    """Return whether no group that is behind under ERM loses W-F1 with this checkpoint."""
    return all(change >= 0 for change in _changes_of_those_behind(row, erm, split))


def _changes_of_those_behind(row: Point, erm: Point, split: SplitMetrics) -> Iterator[float]:
    """Yield, for each attribute, the change in W-F1 of the group that is behind under ERM."""
    for part in split.parts.values():
        before = part.outcomes(erm.name)
        if behind := group_behind(before):
            changes = group_wf1s(group_rates(part.outcomes(row.name).counts()) - group_rates(before.counts()))
            yield changes[part.truth.cells.groups.index(behind)]


def _is_worth_it(row: Point, erm: Point, split: SplitMetrics, rule: Rule) -> bool:
    """Return whether `row` is no worse than ERM, and either ERM's gap or the gain over ERM is beyond noise."""
    if not is_no_worse(row, erm, split, rule):
        return False
    return _has_a_gap(erm, split, rule) or beats(row, erm, split, among=1)


def _has_a_gap(erm: Point, split: SplitMetrics, rule: Rule) -> bool:
    """Return whether ERM's gap is beyond noise, by the rule's measure or the AVG gap, for any attribute."""
    measures = [measure for measure in (rule.measure, "avg_gap") if user_code.is_usable(measure)]
    floors = (part.estimate(erm.name).noise_floor(measure) for part in split.parts.values() for measure in measures)
    return any(floor and floor.p_value < 1 - LEVEL for floor in floors)


def _is_fairer(row: Point, erm: Point, split: SplitMetrics, rule: Rule) -> bool:
    """Return whether `row` has a smaller gap than ERM.

    With several attributes, the gaps that training did not touch move by chance. So only their sum must shrink, and
    none may grow beyond noise.
    """
    if not (row.each_gap and erm.each_gap):
        return rule.is_fairer(row, erm)
    if sum(row.each_gap[rule.worst_language]) >= sum(erm.each_gap[rule.worst_language]):
        return False
    changes = (part.estimate(row.name).minus(part.estimate(erm.name)).get("gap") for part in split.each.values())
    return not any(change and change.interval[0] > 0 for change in changes)
