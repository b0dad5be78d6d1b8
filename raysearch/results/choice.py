"""The run's chosen checkpoint: the one last selected or confirmed, or else the one that the spec's rule picks.

This module picks the front and the rule. `selection.select` applies the rule to it, through `rule.py` or `no_cost.py`.
"""

from dataclasses import asdict, replace

from raysearch import user_code
from raysearch.results.front import Front, Point, Stage, stage_of
from raysearch.results.no_cost import beats
from raysearch.results.rule import Rule
from raysearch.results.selection import Selection, select
from raysearch.results.split_metrics import SplitMetrics, judged_front
from raysearch.results.view import AS_SEARCHED, View
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Choice

_OFF_THE_FRONT = " It stays the choice, though it is not on the front now. `raysearch select` chooses anew."


def select_in_run(run: RunFolder, view: View, rule: Rule) -> Selection:
    """Choose a checkpoint by `rule`, from both stages of the run.

    Where the probes have a front of their own, a fine-tuned checkpoint must beat the chosen probe beyond noise.
    The two are compared on dev, which both have answered after training on the train split alone.
    """
    stage = stage_of(run)
    first_stage, _ = _select_in_stage(run, stage, view, rule)
    if stage == "trials" or not run.checkpoints():
        return first_stage
    if rule.needs_erm and Front.of_trials(run).reference("erm") is None:
        return first_stage

    fine_tuned, dev = _select_in_stage(run, "trials", view, rule)
    if not first_stage.chosen:
        return fine_tuned if fine_tuned.chosen else first_stage
    if fine_tuned.chosen and beats(fine_tuned.chosen, first_stage.chosen, dev, among=len(run.checkpoints())):
        return fine_tuned
    return first_stage.model_copy(update={"reason": f"{first_stage.reason} No fine-tuned trial is clearly better."})


def _select_in_stage(run: RunFolder, stage: Stage, view: View, rule: Rule) -> tuple[Selection, SplitMetrics]:
    front, dev = judged_front(run, view, with_groups=rule.max_group_drop is not None, stage=stage)
    folds = None
    if front.judged_on == "dev" and run.probes_have_train_predictions():
        folds = SplitMetrics.of_folds(run, view)
    return select(front, dev, rule, run.info.spec.search.select, folds), dev


def default_probe(run: RunFolder) -> Point | None:
    """Return the probe that the spec's rule picks among the probes alone."""
    return _select_in_stage(run, "probes", AS_SEARCHED, Rule())[0].chosen


def checkpoint_count(run: RunFolder) -> int:
    return len(run.probes.checkpoints()) + len(run.checkpoints())


def as_choice(selection: Selection, asked: Rule, among: int) -> Choice:
    """Return the record of a selection that was made by the rule `asked`, when the run had `among` checkpoints."""
    return Choice(
        checkpoint=selection.chosen.name if selection.chosen else "",
        why=selection.why,
        reason=selection.reason,
        rule=asdict(selection.rule),
        how="rule" if asked.has_limits else "default",
        among=among,
    )


def current_choice(run: RunFolder) -> Choice:
    """Return the run's choice. Its `checkpoint` is empty if there is none to choose.

    A stored choice that a rule made is made again, by the same rule, once the search has more checkpoints.
    """
    count = checkpoint_count(run)
    search = run.info.spec.search
    stored = run.selection()
    if not stored:
        return as_choice(select_in_run(run, AS_SEARCHED, Rule()), Rule(), count)
    if stored.among == count:
        return stored

    front = Front.of_stage(run, stage_of(run, stored.checkpoint))
    chosen = next((row for row in front.rows if row.name == stored.checkpoint), None)
    is_on_front = chosen is not None and any(
        (row.score, row.gap) == (chosen.score, chosen.gap) for row in front.members
    )
    rule = Rule(**(stored.rule or {}))
    was_made_by_a_rule = stored.rule is not None and stored.how in ("default", "rule")
    # `among` is None for a choice that `confirm` stored. Any other value differs from the count by now.
    is_stale = stored.among is not None or not is_on_front
    if was_made_by_a_rule and is_stale and (rule.measure == search.gap or user_code.is_usable(rule.measure)):
        if stored.how == "default":
            rule = replace(rule, max_wf1_drop=None)  # `no_cost` recorded this limit; the user did not ask for it
        return as_choice(select_in_run(run, rule.view, rule), rule, count)
    if is_on_front or (chosen and chosen.role == "head"):  # the corrected probe is chosen for being simple
        return stored
    return stored.model_copy(update={"reason": stored.reason + _OFF_THE_FRONT})
