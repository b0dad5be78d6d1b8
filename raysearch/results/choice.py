"""The checkpoint that a run stands by: the one last selected or confirmed, else the one that its spec's rule picks."""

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
    """Where the probes have a front of their own, a fine-tuned checkpoint must beat their choice beyond noise.

    The two are compared on dev, which both have answered after training on the train split alone.
    """
    stage = stage_of(run)
    first, _ = _select_in_stage(run, stage, view, rule)
    if stage == "trials" or not run.checkpoints():
        return first
    if rule.needs_erm and Front.of_trials(run).reference("erm") is None:
        return first
    second, dev = _select_in_stage(run, "trials", view, rule)
    if second.chosen and (not first.chosen or beats(second.chosen, first.chosen, dev, among=len(run.checkpoints()))):
        return second
    if not first.chosen:
        return first
    return first.model_copy(update={"reason": f"{first.reason} No fine-tuned trial is clearly better."})


def _select_in_stage(run: RunFolder, stage: Stage, view: View, rule: Rule) -> tuple[Selection, SplitMetrics]:
    front, dev = judged_front(run, view, with_groups=rule.max_group_drop is not None, stage=stage)
    folds = SplitMetrics.of_folds(run, view) if front.judged_on == "dev" and run.probes_answer_more_than_dev() else None
    return select(front, dev, rule, run.info.spec.search.select, folds), dev


def default_probe(run: RunFolder) -> Point | None:
    """The probe that the spec's rule picks among the probes alone."""
    return _select_in_stage(run, "probes", AS_SEARCHED, Rule())[0].chosen


def checkpoint_count(run: RunFolder) -> int:
    return len(run.probes.checkpoints()) + len(run.checkpoints())


def as_choice(found: Selection, asked: Rule, among: int) -> Choice:
    return Choice(
        checkpoint=found.chosen.name if found.chosen else "",
        why=found.why,
        reason=found.reason,
        rule=asdict(found.rule),
        how="rule" if asked.has_limits else "default",
        among=among,
    )


def current_choice(run: RunFolder) -> Choice:
    """Its `checkpoint` is empty if there is none to choose. A rule chooses again once the search has grown."""
    count = checkpoint_count(run)
    search = run.info.spec.search
    if not (stored := run.selection()):
        return as_choice(select_in_run(run, AS_SEARCHED, Rule()), Rule(), count)
    if stored.among == count:
        return stored
    front = Front.of_stage(run, stage_of(run, stored.checkpoint))
    chosen = next((row for row in front.rows if row.name == stored.checkpoint), None)
    is_on_front = chosen is not None and any(
        (row.score, row.gap) == (chosen.score, chosen.gap) for row in front.members
    )
    rule = Rule(**stored.rule or {})
    is_open = stored.rule is not None and stored.how in ("default", "rule")
    is_stale = stored.among is not None or not is_on_front
    if is_open and is_stale and (rule.measure == search.gap or user_code.is_usable(rule.measure)):
        rule = replace(rule, max_wf1_drop=None) if stored.how == "default" else rule
        return as_choice(select_in_run(run, rule.view, rule), rule, count)
    if is_on_front or (chosen and chosen.role == "head"):  # the corrected probe is chosen for being simple
        return stored
    return stored.model_copy(update={"reason": stored.reason + _OFF_THE_FRONT})
