"""Turns a request to `confirm` into the claim to test and its candidate checkpoints. Only dev is read."""

from dataclasses import dataclass, replace

from raysearch.errors import UserError
from raysearch.results.choice import current_choice, select_in_run
from raysearch.results.claims import testing
from raysearch.results.claims.claim import Claim, groups_behind
from raysearch.results.claims.validity import is_erm_unfinished
from raysearch.results.claims.verdicts import Verdict
from raysearch.results.front import Point, name_of, stage_of
from raysearch.results.results import Results
from raysearch.results.rule import Rule, erm_for
from raysearch.results.selection import select
from raysearch.results.split_metrics import OTHER, SplitMetrics
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.runs.held_out import SplitUse


@dataclass(frozen=True)
class Question:
    """What the user has asked `confirm`: the limits, the checkpoint, and whether another model is the baseline."""

    results: Results  # in the claim's view
    rule: Rule  # with no limits, the claim is the ladder
    row: Point | None  # None if any checkpoint on the front may do
    is_against_other: bool

    @classmethod
    def of(cls, run: RunFolder, limits: Rule, view: View, checkpoint: str | None, is_against_other: bool) -> "Question":
        """Resolve a request. One with no limits is about the run's choice, with the limits that `select` had."""
        choice = current_choice(run)

        # Take over the limits and the view of the stored choice.
        rule = limits
        if not limits.has_limits and choice.rule:
            stored = Rule(**choice.rule)
            view = view.over(stored.view)
            if choice.how != "default":
                rule = stored
            rule = replace(rule, worst_language=limits.worst_language or stored.worst_language)
        if not limits.has_limits or is_against_other:
            checkpoint = checkpoint or choice.checkpoint

        # Find the front that the claim is about: that of the probes, or that of the fine-tuned trials.
        on_that_front = checkpoint or choice.checkpoint
        if not checkpoint and stage_of(run) == "probes":  # the limits may be met in either stage
            on_that_front = name_of(select_in_run(run, view.with_bands(run), rule).chosen) or on_that_front
        results = Results.with_checkpoint(run, on_that_front, view, with_groups=rule.max_group_drop is not None)

        # Fix the checkpoint, unless any that meets the limits will do.
        row = None
        if checkpoint or is_against_other or not rule.has_limits:
            row = results.row(checkpoint or None)
        return cls(results, rule.as_judged_by(results.dev), row, is_against_other)

    def claim(self, dev: SplitMetrics, knows_other: bool) -> Claim:
        """Return the claim to test.

        `knows_other` says whether `dev` has the other model's answers. If not, ERM's dev figures take their place.
        """
        rule = self.rule
        front = self.results.front
        erm = front.baseline(self.row) if self.is_against_other else erm_for(rule, front, self.row)
        baseline = OTHER if self.is_against_other else name_of(erm)
        if baseline is None and rule.is_against_erm:
            raise UserError("This run has no ERM checkpoint to compare with. Give a limit, such as --max-gap 5.")
        on_dev = OTHER if knows_other else name_of(erm or self.row)
        if rule.has_limits:
            return Claim(rule, baseline, on_dev)
        return Claim(replace(rule, max_wf1_drop=0), baseline, on_dev, groups_behind(dev, str(on_dev)))

    def candidates(self, claim: Claim) -> list[Point] | str:
        """Return the checkpoints in the order in which to test them, or the reason why there are none."""
        results = self.results
        rule = claim.rule
        row = self.row
        run = results.run
        front = results.front
        against_erm = rule.is_against_erm
        is_no_cost = results.spec.search.select == "no_cost"
        if row and front.is_collapsed(row):
            return (
                f"{row.name} has collapsed: its dev {rule.score_name} of {row.score:.1f} is below {front.min_wf1:.1f}, "
                "and a model that tells no emotions apart has no gap either."
            )
        needs_erm = not self.is_against_other and (against_erm or rule.needs_erm)
        if needs_erm and is_erm_unfinished(run, front.baseline(row)):
            return "ERM has not finished training, so it may yet become better. Let the search go on first."
        if row and against_erm and row.name == claim.baseline:
            choice = results.choice
            is_kept = is_no_cost and (choice.checkpoint, choice.how) == (row.name, "default")  # its reason says why
            why = choice.reason if is_kept else f"{row.name} is ERM itself."
            return f"{why} --max-gap X tests its {rule.gap_name}."
        if row:
            return [row]
        meeting = testing.meets_on_dev(front, rule)
        if not meeting:
            if against_erm:
                closest = f"None has a smaller {rule.gap_name} within those limits."
            else:
                closest = select(front, results.dev, rule).reason
            return f"no checkpoint meets the claim even on dev. {closest}"
        chosen = [candidate for candidate in meeting if candidate.name == results.choice.checkpoint]
        if chosen and against_erm and is_no_cost:  # it was chosen for such a claim
            return chosen
        usable = [
            candidate
            for candidate in meeting
            if candidate.is_probe or run.has_adapter(candidate.name) or run.test.predictions(candidate.name) is not None
        ]
        return testing.in_testing_order(usable if usable and not run.has_folds else meeting, claim, results.dev)


def is_repeat(asked: Verdict, use: SplitUse) -> bool:
    """Return whether `use` was for the same claim. It may have been cut short, and then has tested nothing."""
    if use.command != "confirm" or not use.result:
        return False
    old = Verdict.model_validate(use.result)
    is_alike = (old.rule, bool(old.ladder), old.inputs) == (asked.rule, bool(asked.ladder), asked.inputs)
    return is_alike and asked.asked_for in (old.asked_for, old.subject or old.asked_for)
