"""Testing a choice on data that neither training nor the search has seen (Pareto Testing, arXiv 2210.07913)."""

import numpy as np

from raysearch.fairness import claims
from raysearch.fairness.bounds import Gap, Widest
from raysearch.fairness.claims import Bound
from raysearch.fairness.intervals import Estimate
from raysearch.results.evidence import Evidence
from raysearch.results.front import Front, Point
from raysearch.results.rule import Rule
from raysearch.results.verdicts import Tested, Verdict, figures_on
from raysearch.results.wording import GAP_NAMES, change

_FIGURE_WORDS = {
    "gap": "gap",
    "worst_language_gap": "worst-language gap",
    "gap_minus_erm": "gap minus ERM's",
    "wf1_drop": "{} cost against ERM",
    "recall_gap": "largest recall gap",
    "group_drop": "largest cost to a group",
}


def is_against_erm(rule: Rule) -> bool:
    """Whether the claim is that the gap is smaller than ERM's. A cost, or a choice with no limit, must buy that."""
    return rule.max_gap is None and (rule.needs_erm or rule.max_recall_gap is None)


def claim_text(rule: Rule) -> str:
    parts = (
        (0 if is_against_erm(rule) else None, f"the {rule.gap_name} is smaller than ERM's"),
        (rule.max_gap, f"the {rule.gap_name} is at most {{:g}}"),
        (rule.max_wf1_drop, f", at a cost of at most {{:g}} {rule.score_name}"),
        (rule.max_recall_gap, ", and no class's recall gap is above {:g}"),
        (rule.max_group_drop, ", and no group's W-F1 is more than {:g} below its own under ERM"),
    )
    return "".join(text.format(limit) for limit, text in parts if limit is not None).removeprefix(", and ")


def _gap_in(estimate: Estimate, language: str | None) -> Gap | Widest:
    row = estimate.outcomes.cells.languages.index(language) if language else None
    gap = estimate.gap() if row is None else estimate.gap(languages=slice(row, row + 1))
    assert gap
    return gap


def _smaller_than_erm(estimate: Estimate, dev: Evidence, split: Evidence, erm: Point, rule: Rule) -> Bound:
    """Which language is ERM's worst, and which group it favours, are taken from dev: the test's own would flatter."""
    language = dev.figures(erm.name).worst_language if rule.worst_language else None
    on_dev, here = dev.estimate(erm.name), split.estimate(erm.name)
    dev_gap, gap = _gap_in(on_dev, language), _gap_in(here, language)
    a, b = on_dev.outcomes, here.outcomes
    alike = (a.cells.languages, a.cells.groups, a.classes) == (b.cells.languages, b.cells.groups, b.classes)
    alike = alike and split is not dev and np.array_equal(np.isnan(dev_gap.rates), np.isnan(gap.rates))
    own = estimate.language_gaps() if language else [_gap_in(estimate, None)]
    return claims.smaller_than(estimate, own, gap, dev_gap.signs if alike else None)


def _bounds(dev: Evidence, split: Evidence, row: Point, erm: Point | None, rule: Rule) -> list[Bound]:
    estimate, found = split.estimate(row.name), []
    if erm and is_against_erm(rule):
        found.append(_smaller_than_erm(estimate, dev, split, erm, rule))
    if rule.max_gap is not None:
        found.append(claims.gap_at_most(estimate, rule.max_gap, rule.worst_language))
    if erm and rule.max_wf1_drop is not None:
        found.append(claims.wf1_drop_at_most(estimate, split.estimate(erm.name), rule.max_wf1_drop))
    if rule.max_recall_gap is not None:
        found.append(claims.recall_gaps_at_most(estimate, rule.max_recall_gap))
    if erm and rule.max_group_drop is not None:
        reference = split.estimate(erm.name)
        found.append(claims.group_drops_at_most(estimate, reference, rule.max_group_drop, rule.worst_language))
    return found


def meets_on_dev(front: Front, rule: Rule) -> list[Point]:
    erm = front.baseline()
    ceiling = rule.gap(erm) if erm and is_against_erm(rule) else np.inf
    return [row for row in front.eligible if rule.excess(row, erm) == 0 and rule.gap(row) < ceiling]


def in_testing_order(rows: list[Point], erm: Point | None, dev: Evidence, rule: Rule) -> list[Point]:
    """Their front, the likeliest to meet the claim again first."""
    return sorted(rule.undominated(rows), key=lambda row: -min(b.margin for b in _bounds(dev, dev, row, erm, rule)))


def confirm(candidates: list[Point], erm: Point | None, dev: Evidence, test: Evidence, rule: Rule) -> Verdict:
    tested = claims.until_one_fails(candidates, lambda row: _bounds(dev, test, row, erm, rule))
    passed = [(row, bounds) for row, bounds in tested if all(bound.holds for bound in bounds)]
    # Among those that passed, the choice is again by dev figures.
    preference = (lambda row: -rule.gap(row)) if is_against_erm(rule) else (lambda row: row.score)
    row, bounds = max(passed, key=lambda pair: preference(pair[0])) if passed else tested[0]
    factors = [bound.data_factor for bound in bounds if not bound.holds]
    factor = None if passed or None in factors else max(filter(None, factors))
    versus = test.estimate(row.name).minus(test.estimate(erm.name)) if erm else None
    cost = "The run has no ERM trial, so the cost against it is unknown."
    if versus:
        score, gap = change(versus["score"]), change(versus["gap"])
        cost = f"Against ERM, {rule.score_name} changes by {score} and the {GAP_NAMES[rule.measure]} by {gap}."
    return Verdict(
        confirmed=bool(passed),
        claim=claim_text(rule),
        reason=f"{_reason(row, bounds, rule, factor)} {cost}",
        rule=rule,
        checkpoint=row.name if passed else None,
        subject=row.name,
        versus_erm=versus,
        harm=test.harm(row.name, erm),
        data_factor=factor,
        candidates=[candidate.name for candidate in candidates],
        tested=[
            Tested(**dict(figures_on(test, own.name, erm)), passed=all(bound.holds for bound in found), bounds=found)
            for own, found in tested
        ],
        erm=figures_on(test, erm.name, erm) if erm else None,
        resampling=test.resampler.describe(),
    )


def _reason(row: Point, bounds: list[Bound], rule: Rule, factor: float | None) -> str:
    measured = "; ".join(
        f"{_FIGURE_WORDS[b.figure].format(rule.score_name)} {b.value:.1f}, one-sided 95% bound {b.upper:.1f}"
        for b in bounds
    )
    if all(bound.holds for bound in bounds):
        return f"Confirmed for {row.name} on the test split: {claim_text(rule)} ({measured})."
    outlook = "The test figure itself misses the limit."
    if factor is not None and factor > 100:
        outlook = "The test figure is so close to the limit that no likely amount of data would settle it."
    elif factor is not None:
        outlook = f"If its figures stayed as measured, it would take about {factor:.1f} times the test data."
    return f"Cannot confirm for {row.name} that {claim_text(rule)} (on the test split: {measured}). {outlook}"
