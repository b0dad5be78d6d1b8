"""A claim: its words, and the bounds that would support it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from raysearch.fairness import claims
from raysearch.fairness.bounds import Gap, Widest
from raysearch.fairness.claims import Bound
from raysearch.fairness.intervals import Estimate
from raysearch.results.claims.verdicts import ladder_text
from raysearch.results.rule import Rule
from raysearch.results.split_metrics import OTHER, SplitMetrics
from raysearch.results.wording import MIX_TEXTS

_Test = Callable[[SplitMetrics, SplitMetrics], Bound]  # of dev and of the split that is judged, by one attribute


@dataclass(frozen=True)
class Claim:
    """All of it is fixed from dev, before unseen data is looked at."""

    rule: Rule
    baseline: str | None  # ERM's checkpoint, or `OTHER`
    on_dev: str | None  # the model whose dev figures stand for the baseline's
    behind: dict[str | None, str] = field(default_factory=dict)  # by attribute. With these, the claim is the ladder

    @property
    def _whose(self) -> str:
        return OTHER if self.baseline == OTHER else "ERM"

    @property
    def rungs(self) -> list[str]:
        if not self.behind:
            return []
        groups, against = "; ".join(self.behind.values()), f" against {OTHER}" * (self.baseline == OTHER)
        gains = f"the groups behind ({groups}) gain" if self.rule.each[1:] else f"the group behind ({groups}) gains"
        smaller = f"the {self.rule.gap_name} is smaller than {self._whose}'s"
        return [gains + against, f"there is no cost in {self.rule.score_name}", smaller]

    @property
    def text(self) -> str:
        rule = self.rule
        parts = (
            (0 if rule.is_against_erm else None, f"the {rule.gap_name} is smaller than {self._whose}'s"),
            (rule.max_gap, f"the {rule.gap_name} is at most #"),
            (rule.max_wf1_drop, f", at a cost of at most # {rule.score_name}"),
            (rule.max_recall_gap, ", and no class's recall gap is above #"),
            (rule.max_group_drop, f", and no group's W-F1 is more than # below its own under {self._whose}"),
        )
        limits = "".join(text.replace(" #", f" {limit:g}") for limit, text in parts if limit is not None)
        return (ladder_text(self.rungs) or limits.removeprefix(", and ")) + MIX_TEXTS[rule.class_mix]

    def steps(self, dev: SplitMetrics, split: SplitMetrics, name: str) -> list[Callable[[], list[Bound]]]:
        """The bounds of each rung, for a checkpoint. A claim of limits is one rung."""
        rule, baseline = self.rule, str(self.baseline)

        def each(test: _Test) -> list[Bound]:
            found = {key: test(dev.parts[key], part) for key, part in split.parts.items()}
            return [bound.model_copy(update={"attribute": key}) for key, bound in found.items()]

        def cost() -> list[Bound]:
            return [claims.wf1_drop_at_most(split.estimate(name), split.estimate(baseline), rule.max_wf1_drop or 0)]

        def gains() -> list[Bound]:
            pairs = {key: (part.estimate(name), part.estimate(baseline)) for key, part in split.parts.items()}
            found = {key: claims.group_gains(*pair, self.behind[key]) for key, pair in pairs.items()}
            return [bound.model_copy(update={"attribute": key}) for key, bound in found.items()]

        def limits() -> list[Bound]:
            found, worst = smaller() if rule.is_against_erm else [], rule.worst_language
            if (gap := rule.max_gap) is not None:
                found += each(lambda _, part: claims.gap_at_most(part.estimate(name), gap, worst))
            found += cost() if rule.max_wf1_drop is not None else []
            if (recall := rule.max_recall_gap) is not None:
                found += each(lambda _, part: claims.recall_gaps_at_most(part.estimate(name), recall))
            if (drop := rule.max_group_drop) is not None:
                found += each(
                    lambda _, part: claims.group_drops_at_most(
                        part.estimate(name), part.estimate(baseline), drop, worst
                    )
                )
            return found

        smaller = functools.partial(each, functools.partial(self._smaller, name))
        return [gains, cost, smaller] if self.behind else [limits]

    def _smaller(self, name: str, dev: SplitMetrics, split: SplitMetrics) -> Bound:
        """The baseline's worst language, and the group that it favours, are from dev: the test's own would flatter."""
        known, estimate, here = str(self.on_dev), split.estimate(name), split.estimate(str(self.baseline))
        language = dev.figures(known).worst_language if self.rule.worst_language else None
        dev_gap, gap = _gap_in(dev.estimate(known), language), _gap_in(here, language)
        a, b = dev.truth, split.truth
        alike = (a.cells.languages, a.cells.groups, a.classes) == (b.cells.languages, b.cells.groups, b.classes)
        alike = alike and np.array_equal(np.isnan(dev_gap.rates), np.isnan(gap.rates))
        signs = dev_gap.signs if alike and split is not dev and known == self.baseline else None
        own = estimate.language_gaps() if language else [_gap_in(estimate, None)]
        return claims.smaller_than(estimate, own, gap, signs)


def _gap_in(estimate: Estimate, language: str | None) -> Gap | Widest:
    row = estimate.outcomes.cells.languages.index(language) if language else None
    gap = estimate.gap() if row is None else estimate.gap(languages=slice(row, row + 1))
    assert gap
    return gap


def groups_behind(dev: SplitMetrics, checkpoint: str) -> dict[str | None, str]:
    """By attribute. Of groups that tie, any may be named."""
    return {key: part.harm(checkpoint, None).behind or part.truth.cells.groups[0] for key, part in dev.parts.items()}
