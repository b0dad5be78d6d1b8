"""Testing a choice on data that neither training nor the search has seen (Pareto Testing, arXiv 2210.07913)."""

import numpy as np
from pydantic import computed_field

from raysearch.analysis.evidence import Evidence
from raysearch.analysis.front import Front, Point
from raysearch.analysis.rule import Rule, erm_for
from raysearch.analysis.seeds import SeedSpread
from raysearch.errors import UserError
from raysearch.fairness import claims
from raysearch.fairness.claims import Bound
from raysearch.fairness.intervals import Interval
from raysearch.fairness.metrics import FIGURES
from raysearch.fairness.resampling import Resampling
from raysearch.runs.folder import RunFolder
from raysearch.schema import Record

_FIGURE_WORDS = {
    "gap": "gap",
    "worst_language_gap": "worst-language gap",
    "gap_minus_erm": "gap minus ERM's",
    "wf1_drop": "W-F1 cost against ERM",
}


class HeldOut(Record, extra="allow"):
    """A checkpoint's figures on the test split."""

    wf1: float
    avg_gap: float
    gap: float
    checkpoint: str
    measure: str
    intervals: dict[str, Interval]


class Tested(HeldOut):
    passed: bool
    bounds: list[Bound]


class Verdict(Record):
    confirmed: bool = False
    claim: str
    reason: str
    rule: Rule
    checkpoint: str | None = None  # the one that is confirmed
    subject: str | None = None  # the one that the reason speaks of
    data_factor: float | None = None
    candidates: list[str] = []
    tested: list[Tested] = []
    erm: HeldOut | None = None
    resampling: Resampling | None = None
    test_uses: int = 0
    warning: str | None = None
    seeds: SeedSpread | None = None

    @computed_field
    def verdict(self) -> str:
        return "confirmed" if self.confirmed else "cannot confirm"


def verdicts_on(run: RunFolder, checkpoint: str) -> list[tuple[Verdict, Tested]]:
    """Every claim that was tested for this checkpoint, oldest first."""
    found = [Verdict.model_validate(use.result) for use in run.test_uses() if use.command == "confirm" and use.result]
    return [(verdict, row) for verdict in found for row in verdict.tested if row.checkpoint == checkpoint]


def require_one_claim(rule: Rule) -> None:
    if (rule.max_gap is None) == (rule.max_wf1_drop is None):
        raise UserError(
            "Give one claim to test: --max-gap X (the gap is at most X), "
            "or --max-wf1-drop Y (the gap is smaller than ERM's, at a cost of at most Y W-F1)."
        )
    if rule.worst_language and rule.max_gap is None:
        raise UserError("--worst-language goes with --max-gap. Against ERM, the claim is on the mean over languages.")


def claim_text(rule: Rule) -> str:
    if rule.max_gap is not None:
        return f"the {rule.gap_name} is at most {rule.max_gap:g}"
    return f"the {rule.gap_name} is smaller than ERM's, at a cost of at most {rule.max_wf1_drop:g} W-F1"


def _bounds(evidence: Evidence, row: Point, erm: Point | None, rule: Rule, erm_signs: np.ndarray | None) -> list[Bound]:
    estimate = evidence.estimate(row.name)
    if rule.max_gap is not None:
        return claims.gap_at_most(estimate, rule.max_gap, rule.worst_language)
    assert erm and rule.max_wf1_drop is not None
    return claims.fairer_than(estimate, evidence.estimate(erm.name), rule.max_wf1_drop, erm_signs)


def ordered_candidates(front: Front, dev: Evidence, rule: Rule) -> list[Point]:
    """The front's members that meet the claim on dev, the likeliest to meet it again first."""
    erm = erm_for(rule, front)
    members = rule.undominated([row for row in front.eligible if rule.excess(row, erm) == 0])
    if erm and rule.max_gap is None:
        members = [row for row in members if rule.gap(row) < rule.gap(erm)]
    return sorted(members, key=lambda row: -min(bound.margin for bound in _bounds(dev, row, erm, rule, None)))


def _dev_signs(dev: Evidence, test: Evidence, erm: Point) -> np.ndarray | None:
    """Which group ERM favours on dev. Of no use if the splits differ in their cells."""
    on_dev, on_test = dev.estimate(erm.name), test.estimate(erm.name)
    a, b, dev_gap, test_gap = on_dev.outcomes.cells, on_test.outcomes.cells, on_dev.gap(), on_test.gap()
    alike = (a.languages, a.groups) == (b.languages, b.groups) and np.array_equal(
        a.sums()[:, :-1] > 0, b.sums()[:, :-1] > 0
    )
    return dev_gap.signs if alike and dev_gap and test_gap and dev_gap.rates.shape == test_gap.rates.shape else None


def figures_on(evidence: Evidence, checkpoint: str) -> HeldOut:
    kept = evidence.figures(checkpoint).model_dump(include={*FIGURES, "gap", "worst_language_gap"})
    intervals = evidence.estimate(checkpoint).intervals()
    return HeldOut(checkpoint=checkpoint, measure=evidence.measure, intervals=intervals, **kept)


def confirm(candidates: list[Point], erm: Point | None, dev: Evidence, test: Evidence, rule: Rule) -> Verdict:
    signs = _dev_signs(dev, test, erm) if erm and rule.max_gap is None else None
    tested = claims.until_one_fails(candidates, lambda row: _bounds(test, row, erm, rule, signs))
    passed = [(row, bounds) for row, bounds in tested if all(bound.holds for bound in bounds)]
    # Among those that passed, the choice is again by dev figures.
    preference = (lambda row: row.wf1) if rule.max_gap is not None else (lambda row: -rule.gap(row))
    row, bounds = max(passed, key=lambda pair: preference(pair[0])) if passed else tested[0]
    factors = [bound.data_factor for bound in bounds if not bound.holds]
    factor = None if passed or None in factors else max(filter(None, factors))
    return Verdict(
        confirmed=bool(passed),
        claim=claim_text(rule),
        reason=_reason(row, bounds, rule, factor),
        rule=rule,
        checkpoint=row.name if passed else None,
        subject=row.name,
        data_factor=factor,
        candidates=[candidate.name for candidate in candidates],
        tested=[
            Tested(**dict(figures_on(test, own.name)), passed=all(bound.holds for bound in found), bounds=found)
            for own, found in tested
        ],
        erm=figures_on(test, erm.name) if erm else None,
        resampling=test.resampler.describe(),
    )


def _reason(row: Point, bounds: list[Bound], rule: Rule, factor: float | None) -> str:
    measured = "; ".join(
        f"{_FIGURE_WORDS[bound.figure]} {bound.value:.1f}, approximate 95% upper bound {bound.upper:.1f}"
        for bound in bounds
    )
    if all(bound.holds for bound in bounds):
        return f"Confirmed for {row.name} on the test split: {claim_text(rule)} ({measured})."
    outlook = "The test figure itself misses the limit."
    if factor is not None:
        outlook = f"If its figures stayed as measured, it would take about {factor:.1f} times the test data."
    return f"Cannot confirm for {row.name} that {claim_text(rule)} (on the test split: {measured}). {outlook}"
