"""A claim: its words, and the bounds that would support it."""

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


@dataclass(frozen=True)
class Claim:
    """What is claimed, and against which baseline. All of it is fixed from dev, before unseen data is looked at."""

    rule: Rule
    baseline: str | None  # ERM's checkpoint, or `OTHER`
    on_dev: str | None  # the model whose dev figures stand for the baseline's
    behind: dict[str | None, str] = field(default_factory=dict)  # by attribute. With these, the claim is the ladder

    @property
    def _baseline_name(self) -> str:
        return OTHER if self.baseline == OTHER else "ERM"

    @property
    def rungs(self) -> list[str]:
        """The words of the ladder's three rungs. A claim of limits has none."""
        if not self.behind:
            return []
        groups = "; ".join(self.behind.values())
        if len(self.rule.each) > 1:
            gains = f"the groups behind ({groups}) gain"
        else:
            gains = f"the group behind ({groups}) gains"
        if self.baseline == OTHER:
            gains += f" against {OTHER}"
        smaller = f"the {self.rule.gap_name} is smaller than {self._baseline_name}'s"
        return [gains, f"there is no cost in {self.rule.score_name}", smaller]

    @property
    def text(self) -> str:
        """The whole claim in words."""
        rule = self.rule
        # Each clause has its limit, or None if it is left out. The limit's number replaces the "#".
        parts = (
            (0 if rule.is_against_erm else None, f"the {rule.gap_name} is smaller than {self._baseline_name}'s"),
            (rule.max_gap, f"the {rule.gap_name} is at most #"),
            (rule.max_wf1_drop, f", at a cost of at most # {rule.score_name}"),
            (rule.max_recall_gap, ", and no class's recall gap is above #"),
            (rule.max_group_drop, f", and no group's W-F1 is more than # below its own under {self._baseline_name}"),
        )
        limits = "".join(text.replace(" #", f" {limit:g}") for limit, text in parts if limit is not None)
        return (ladder_text(self.rungs) or limits.removeprefix(", and ")) + MIX_TEXTS[rule.class_mix]

    def steps(self, dev: SplitMetrics, split: SplitMetrics, name: str) -> list[Callable[[], list[Bound]]]:
        """Return, for each rung, a function that computes the bounds of the checkpoint `name` on `split`.

        A claim of limits is one rung. They are functions so that a rung which is not reached is never computed.
        """
        rule = self.rule
        baseline = str(self.baseline)

        def for_each_attribute(bound_of: Callable[[str | None, SplitMetrics], Bound]) -> list[Bound]:
            return [bound_of(key, part).model_copy(update={"attribute": key}) for key, part in split.parts.items()]

        def gains() -> list[Bound]:
            return for_each_attribute(
                lambda key, part: claims.group_gains(part.estimate(name), part.estimate(baseline), self.behind[key])
            )

        def cost() -> list[Bound]:
            return [claims.wf1_drop_at_most(split.estimate(name), split.estimate(baseline), rule.max_wf1_drop or 0)]

        def smaller() -> list[Bound]:
            return for_each_attribute(lambda key, part: self._smaller(name, dev.parts[key], part))

        def limits() -> list[Bound]:
            max_gap = rule.max_gap
            max_recall_gap = rule.max_recall_gap
            max_group_drop = rule.max_group_drop
            every_language = rule.worst_language
            bounds = []
            if rule.is_against_erm:
                bounds += smaller()
            if max_gap is not None:
                bounds += for_each_attribute(
                    lambda _, part: claims.gap_at_most(part.estimate(name), max_gap, every_language)
                )
            if rule.max_wf1_drop is not None:
                bounds += cost()
            if max_recall_gap is not None:
                bounds += for_each_attribute(
                    lambda _, part: claims.recall_gaps_at_most(part.estimate(name), max_recall_gap)
                )
            if max_group_drop is not None:
                bounds += for_each_attribute(
                    lambda _, part: claims.group_drops_at_most(
                        part.estimate(name), part.estimate(baseline), max_group_drop, every_language
                    )
                )
            return bounds

        return [gains, cost, smaller] if self.behind else [limits]

    def _smaller(self, name: str, dev: SplitMetrics, split: SplitMetrics) -> Bound:
        """Return the bound on the checkpoint's gap minus the baseline's.

        The baseline's worst language, and the group that it favours, are taken from dev. Taking them from the tested
        data would overstate the baseline's gap.
        """
        on_dev = str(self.on_dev)
        estimate = split.estimate(name)
        baseline_estimate = split.estimate(str(self.baseline))
        language = dev.figures(on_dev).worst_language if self.rule.worst_language else None
        dev_gap = _gap_in(dev.estimate(on_dev), language)
        baseline_gap = _gap_in(baseline_estimate, language)
        is_alike = _axes(dev) == _axes(split) and np.array_equal(np.isnan(dev_gap.rates), np.isnan(baseline_gap.rates))
        signs = dev_gap.signs if is_alike and split is not dev and on_dev == self.baseline else None
        gaps = estimate.language_gaps() if language else [_gap_in(estimate, None)]
        return claims.smaller_than(estimate, gaps, baseline_gap, signs)


def _axes(split: SplitMetrics) -> tuple[list[str], list[str], list[str]]:
    return split.truth.cells.languages, split.truth.cells.groups, split.truth.classes


def _gap_in(estimate: Estimate, language: str | None) -> Gap | Widest:
    row = estimate.outcomes.cells.languages.index(language) if language else None
    gap = estimate.gap() if row is None else estimate.gap(languages=slice(row, row + 1))
    assert gap
    return gap


def groups_behind(dev: SplitMetrics, checkpoint: str) -> dict[str | None, str]:
    """Return the group that is behind for each attribute. Of groups that tie, any may be named."""
    return {key: part.harm(checkpoint, None).behind or part.truth.cells.groups[0] for key, part in dev.parts.items()}
