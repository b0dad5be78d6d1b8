"""Testing a claim on data that neither training nor the search has seen (Pareto Testing, arXiv 2210.07913)."""

import math
from collections import defaultdict

from scipy import special

from raysearch.fairness import claims
from raysearch.fairness.claims import Bound
from raysearch.fairness.intervals import LEVEL
from raysearch.results.claims.claim import Claim
from raysearch.results.claims.collapse import collapses_of
from raysearch.results.claims.verdicts import Rung, Tested, Verdict, figures_on
from raysearch.results.front import Front, Point, name_of
from raysearch.results.rule import Rule
from raysearch.results.split_metrics import OTHER, SplitMetrics

# The data that passes four times in five, over the data that passes half of the time.
_FOR_POWER = float(1 + special.ndtri(0.8) / special.ndtri(LEVEL)) ** 2
HOPELESS = 100  # times the test data


def meets_on_dev(front: Front, rule: Rule) -> list[Point]:
    erm = front.baseline()
    rows = [row for row in front.eligible if rule.excess(row, erm) == 0]
    return [row for row in rows if rule.is_fairer(row, erm)] if erm and rule.is_against_erm else rows


def in_testing_order(rows: list[Point], claim: Claim, dev: SplitMetrics) -> list[Point]:
    """Their front, the likeliest to meet the claim again first."""

    def margin(row: Point) -> float:
        return min(bound.margin for step in claim.steps(dev, dev, row.name) for bound in step())

    return sorted(claim.rule.undominated(rows), key=margin, reverse=True)


def _climbed(claim: Claim, dev: SplitMetrics, test: SplitMetrics, name: str) -> list[list[Bound]]:
    return [bounds for _, bounds in claims.until_one_fails(claim.steps(dev, test, name), lambda step: step())]


def _holds(bounds: list[Bound]) -> bool:
    return all(bound.holds for bound in bounds)


def fails_on_every_row(verdict: Verdict, claim: Claim, dev: SplitMetrics, every_row: SplitMetrics) -> bool:
    """Whether a part of the claim that passed is missed by the figures themselves, once repeated rows count too."""
    steps = claim.steps(dev, every_row, str(verdict.subject))
    if verdict.ladder:
        passed_steps = [step for step, rung in zip(steps, verdict.ladder, strict=True) if rung.passed]
    else:
        passed_steps = steps if verdict.figures.passed else []
    return any(bound.value > bound.limit for step in passed_steps for bound in step())


def _speakers_for(failed: list[Bound], test: SplitMetrics) -> dict[str, dict[str, int]]:
    """For each group that a failed bound rests on: its speakers, and how many more would settle it."""
    has: dict[str, int] = {}
    more: dict[str, int] = defaultdict(int)
    for bound in failed:
        part = test.each[bound.attribute] if bound.attribute else test
        voices = {(u.key(part.spec.data.group), u.speaker) for u in part.utterances}
        for group in [bound.group] if bound.group else part.truth.cells.groups:
            has[group] = sum(own == group for own, _ in voices)
            more[group] = max(more[group], math.ceil(has[group] * ((bound.data_factor or 1) * _FOR_POWER - 1)))
    return {"speakers": has, "more_speakers": dict(more)}


def tested(
    asked: Verdict, claim: Claim, candidates: list[Point], front: Front, dev: SplitMetrics, test: SplitMetrics
) -> Verdict:
    """`asked` with its figures and its bounds. Whether they are a finding is left to `current_verdict`."""
    rule, baseline, rungs = claim.rule, claim.baseline, {}

    def bounds_of(row: Point) -> list[Bound]:
        rungs[row.name] = _climbed(claim, dev, test, row.name)
        return [bound for rung in rungs[row.name] for bound in rung]

    found: list[tuple[Point, list[Bound]]] = []
    records: list[Tested] = []
    for candidate, bounds in claims.until_one_fails(candidates, bounds_of):
        collapses = collapses_of(candidate.name, front, dev, test)
        figures = dict(figures_on(test, candidate.name, baseline))
        found.append((candidate, bounds))
        records.append(Tested(**figures, passed=_holds(bounds) and not collapses, bounds=bounds, collapses=collapses))
        if collapses:
            break
    passed = [pair for pair, record in zip(found, records, strict=True) if record.passed]
    # Among those that passed, the choice is again by dev figures.
    preference = (lambda row: -rule.gap(row)) if rule.is_against_erm else (lambda row: row.score)
    row, bounds = max(passed, key=lambda pair: preference(pair[0])) if passed else found[0]
    failed = [bound for bound in bounds if not bound.holds]
    factors = [bound.data_factor for bound in failed]
    factor = max(filter(None, factors)) if failed and None not in factors else None
    names = {"erm": name_of(front.baseline(row)), "head": name_of(front.reference("head"))}
    names["other" if baseline == OTHER else "erm"] = baseline
    own, reached = test.estimate(row.name), [_holds(rung) for rung in rungs[row.name]]
    changes = {
        "confirmed": bool(passed),
        "checkpoint": row.name if passed else None,
        "subject": row.name,
        "ladder": [Rung(claim=text, passed=(*reached, None, None)[at]) for at, text in enumerate(claim.rungs)],
        "harm": test.harm(row.name, baseline),
        "data_factor": factor,
        "candidates": [candidate.name for candidate in candidates],
        "tested": records,
        "resampling": test.resampler.describe(),
        **{f"versus_{key}": own.minus(test.estimate(name)) for key in ("erm", "other") if (name := names.get(key))},
        **{key: figures_on(test, name, baseline) for key, name in names.items() if name},
        **(_speakers_for(failed, test) if factor and factor <= HOPELESS else {}),
    }
    return asked.model_copy(update=changes)
