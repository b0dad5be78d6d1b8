"""The checkpoint that a run stands by: the one last selected or confirmed, else the one that its spec's rule picks."""

from dataclasses import asdict, replace

from raysearch import user_code
from raysearch.results.evidence import Evidence, judged_front
from raysearch.results.front import Front
from raysearch.results.rule import Rule
from raysearch.results.selection import Selection, select
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Choice

_OFF_THE_FRONT = " It stays the choice, though it is not on the front now. `raysearch select` chooses anew."


def _by_rule(run: RunFolder, front: Front, rule: Rule) -> Choice:
    among, dev = len(front.rows), Evidence.of_dev(run)
    if rule.view != dev.view or rule.max_group_drop is not None or dev.truth.too_small:
        front, dev = judged_front(run, rule.view, with_groups=rule.max_group_drop is not None)
    return as_choice(select(front, dev, rule, run.info.spec.search.select), rule, among)


def as_choice(found: Selection, asked: Rule, among: int) -> Choice:
    return Choice(
        checkpoint=found.chosen.name if found.chosen else "",
        reason=found.reason,
        rule=asdict(found.rule),
        how="rule" if asked.has_limits else "default",
        among=among,
    )


def standing_choice(run: RunFolder, front: Front) -> Choice:
    """Its `checkpoint` is empty if there is none to choose. A rule chooses again once the search has grown."""
    if not (stored := run.selection()):
        return _by_rule(run, front, Rule(measure=front.measure, class_mix=front.class_mix))
    if stored.among == len(front.rows):
        return stored
    rule, own = Rule(**stored.rule or {}), next((row for row in front.rows if row.name == stored.checkpoint), None)
    is_on_front = own is not None and any((row.score, row.gap) == (own.score, own.gap) for row in front.members)
    is_open = stored.rule is not None and stored.how in ("default", "rule")
    is_stale = stored.among is not None or not is_on_front
    if is_open and is_stale and (rule.measure == front.measure or user_code.is_usable(rule.measure)):
        return _by_rule(run, front, replace(rule, max_wf1_drop=None) if stored.how == "default" else rule)
    return stored.model_copy(update={"reason": stored.reason + _OFF_THE_FRONT * (not is_on_front)})
