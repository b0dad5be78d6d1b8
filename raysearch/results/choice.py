"""The checkpoint that a run stands by: the one last selected or confirmed, else the one that its spec's rule picks."""

from dataclasses import asdict, replace

from raysearch import user_code
from raysearch.results.evidence import Evidence, judged_front
from raysearch.results.front import Front
from raysearch.results.rule import Rule, select
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Choice
from raysearch.runs.selection import StoredChoice

_OFF_THE_FRONT = " It stays the choice, though it is not on the front now. `raysearch select` chooses anew."


def _stored(run: RunFolder) -> StoredChoice | None:
    """A choice with no rule may be from a release in which a `confirm` that failed also wrote one."""
    stored = run.selection()
    if stored and stored.rule is None and "for the claim that" in stored.reason:
        results = [use.result for use in run.test_uses() if use.command == "confirm" and use.result]
        return stored if results and results[-1]["confirmed"] else None
    return stored


def _is_fixed(run: RunFolder, stored: StoredChoice) -> bool:
    """Whether it was named by hand or confirmed, so that no rule may replace it."""
    results = (use.result for use in run.test_uses() if use.command == "confirm" and use.result)
    return stored.rule is None or (
        stored.among is None and any(own["confirmed"] and own["checkpoint"] == stored.checkpoint for own in results)
    )


def _by_rule(run: RunFolder, front: Front, rule: Rule) -> Choice:
    dev = Evidence.of_dev(run, measure=front.measure)
    if rule.measure != front.measure or rule.max_group_drop is not None:
        front, dev = judged_front(run, rule.measure, with_groups=rule.max_group_drop is not None)
    found = select(front, dev, rule, run.info.spec.search.select)
    return Choice(checkpoint=found.chosen.name if found.chosen else "", reason=found.reason, rule=asdict(found.rule))


def standing_choice(run: RunFolder, front: Front) -> Choice:
    """Its `checkpoint` is empty if there is none to choose. A rule chooses again once the search has grown."""
    if not (stored := _stored(run)):
        return _by_rule(run, front, Rule(measure=front.measure))
    choice = Choice(checkpoint=stored.checkpoint, reason=stored.reason, rule=stored.rule)
    rule = Rule(**stored.rule or {})
    own = next((row for row in front.rows if row.name == stored.checkpoint), None)
    is_on_front = own is not None and any((row.score, row.gap) == (own.score, own.gap) for row in front.members)
    if stored.among == len(front.rows):
        return choice
    is_stale = stored.among is not None or not is_on_front
    if is_stale and not _is_fixed(run, stored) and (rule.measure == front.measure or user_code.is_usable(rule.measure)):
        return _by_rule(run, front, replace(rule, max_wf1_drop=None) if stored.by_default else rule)
    return choice.model_copy(update={"reason": stored.reason + _OFF_THE_FRONT * (not is_on_front)})
