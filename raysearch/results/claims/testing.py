"""Testing a claim on data that neither training nor the search has seen (Pareto Testing, arXiv 2210.07913)."""

import math
from collections import defaultdict
from statistics import NormalDist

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
_FOR_POWER = (1 + NormalDist().inv_cdf(0.8) / NormalDist().inv_cdf(LEVEL)) ** 2
HOPELESS = 100  # times the test data


def meets_on_dev(front: Front, rule: Rule) -> list[Point]:
    """Return the checkpoints whose dev figures meet the rule's claim."""
    erm = front.baseline()
    rows = [row for row in front.eligible if rule.excess(row, erm) == 0]
    return [row for row in rows if rule.is_fairer(row, erm)] if erm and rule.is_against_erm else rows


def in_testing_order(rows: list[Point], claim: Claim, dev: SplitMetrics) -> list[Point]:
    """Return the front of `rows`, starting with the one that is likeliest to meet the claim again."""

    def margin(row: Point) -> float:
        return min(bound.margin for step in claim.steps(dev, dev, row.name) for bound in step())

    return sorted(claim.rule.undominated(rows), key=margin, reverse=True)


def _climbed(claim: Claim, dev: SplitMetrics, test: SplitMetrics, name: str) -> list[list[Bound]]:
    """Return the bounds of each rung, up to and including the first that fails."""
    return [bounds for _, bounds in claims.until_one_fails(claim.steps(dev, test, name), lambda step: step())]


def _holds(bounds: list[Bound]) -> bool:
    return all(bound.holds for bound in bounds)


def fails_on_every_row(verdict: Verdict, claim: Claim, dev: SplitMetrics, every_row: SplitMetrics) -> bool:
    """Return whether the figures miss a part of the claim that passed, once repeated rows count too."""
    steps = claim.steps(dev, every_row, str(verdict.subject))
    if verdict.ladder:
        passed_steps = [step for step, rung in zip(steps, verdict.ladder, strict=True) if rung.passed]
    else:
        passed_steps = steps if verdict.figures.passed else []
    return any(bound.value > bound.limit for step in passed_steps for bound in step())


def _speakers_for(failed: list[Bound], test: SplitMetrics) -> dict[str, dict[str, int]]:
    """Count the speakers of each group that a failed bound rests on, and how many more would settle it."""
    speakers: dict[str, int] = {}
    more_speakers: dict[str, int] = defaultdict(int)
    for bound in failed:
        part = test.each[bound.attribute] if bound.attribute else test
        voices = {(utterance.key(part.spec.data.group), utterance.speaker) for utterance in part.utterances}
        groups = [bound.group] if bound.group else part.truth.cells.groups
        for group in groups:
            speakers[group] = sum(speaker_group == group for speaker_group, _ in voices)
            needed = math.ceil(speakers[group] * ((bound.data_factor or 1) * _FOR_POWER - 1))
            more_speakers[group] = max(more_speakers[group], needed)
    return {"speakers": speakers, "more_speakers": dict(more_speakers)}


def _data_factor(failed: list[Bound]) -> float | None:
    """Return how many times the data it would take for all failed bounds to hold, or None if no amount would do."""
    factors = [bound.data_factor for bound in failed]
    if not failed or None in factors:
        return None
    return max(filter(None, factors))


def _ladder(claim: Claim, reached: list[list[Bound]]) -> list[Rung]:
    """Return the claim's rungs with their outcomes, from the bounds of those that were reached."""
    return [
        Rung(claim=text, passed=_holds(reached[index]) if index < len(reached) else None)
        for index, text in enumerate(claim.rungs)
    ]


def run_test(
    asked: Verdict, claim: Claim, candidates: list[Point], front: Front, dev: SplitMetrics, test: SplitMetrics
) -> Verdict:
    """Test the candidates in order until one fails, and return `asked` with the figures and bounds filled in.

    Whether the result is a finding is left to `current_verdict`.
    """
    rule = claim.rule
    baseline = claim.baseline
    rungs_reached: dict[str, list[list[Bound]]] = {}

    def bounds_of(row: Point) -> list[Bound]:
        rungs_reached[row.name] = _climbed(claim, dev, test, row.name)
        return [bound for rung in rungs_reached[row.name] for bound in rung]

    records: list[Tested] = []
    passed: list[Point] = []
    for candidate, bounds in claims.until_one_fails(candidates, bounds_of):
        collapses = collapses_of(candidate.name, front, dev, test)
        figures = dict(figures_on(test, candidate.name, baseline))
        record = Tested(**figures, passed=_holds(bounds) and not collapses, bounds=bounds, collapses=collapses)
        records.append(record)
        if record.passed:
            passed.append(candidate)
        if collapses:
            break

    # Among those that passed, the choice is again by dev figures.
    if not passed:
        subject = candidates[0]
    elif rule.is_against_erm:
        subject = min(passed, key=rule.gap)
    else:
        subject = max(passed, key=lambda row: row.score)
    failed = [bound for rung in rungs_reached[subject.name] for bound in rung if not bound.holds]
    factor = _data_factor(failed)
    estimate = test.estimate(subject.name)
    changes: dict[str, object] = {
        "confirmed": bool(passed),
        "checkpoint": subject.name if passed else None,
        "subject": subject.name,
        "ladder": _ladder(claim, rungs_reached[subject.name]),
        "harm": test.harm(subject.name, baseline),
        "data_factor": factor,
        "candidates": [candidate.name for candidate in candidates],
        "tested": records,
        "resampling": test.resampler.describe(),
    }

    references = {"erm": name_of(front.baseline(subject)), "head": name_of(front.reference("head"))}
    references["other" if baseline == OTHER else "erm"] = baseline
    for key in ("erm", "other"):
        if name := references.get(key):
            changes[f"versus_{key}"] = estimate.minus(test.estimate(name))
    for key, name in references.items():
        if name:
            changes[key] = figures_on(test, name, baseline)
    if factor and factor <= HOPELESS:
        changes.update(_speakers_for(failed, test))
    return asked.model_copy(update=changes)
