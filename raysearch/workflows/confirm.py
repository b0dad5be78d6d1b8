"""`confirm`: test a choice on the unseen split, and see how it varies with the seed."""

import functools
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from raysearch.config.settings import references
from raysearch.errors import UserError
from raysearch.extras import SEARCH_MODULES, require_train_extra
from raysearch.launch.finishing import finish_search
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results import confirmation
from raysearch.results.claim_scope import Scope
from raysearch.results.front import Point
from raysearch.results.results import Results
from raysearch.results.rule import Rule, erm_for, select
from raysearch.results.seeds import seed_spread
from raysearch.results.verdicts import Verdict
from raysearch.runs.folder import RunFolder
from raysearch.runs.heads import is_head
from raysearch.runs.lease import hold_lease
from raysearch.runs.records import Choice
from raysearch.scoring.held_out import evidence_of_test
from raysearch.scoring.model_host import model_host

_REPEAT = (
    "The test split has been used {} time(s) before. Each new claim tried on it adds to the chance of a false "
    "confirmation, so the 95% no longer holds for the best of them."
)


def confirm(
    run: str | Path,
    *,
    max_gap: float | None = None,
    max_wf1_drop: float | None = None,
    max_recall_gap: float | None = None,
    max_group_drop: float | None = None,
    worst_language: bool = False,
    gap: str | None = None,
    checkpoint: str | None = None,
    seeds: int = 0,
    root: str | Path | None = None,
    address: str | None = None,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_status: OnResult = ignore,
) -> dict[str, Any]:
    """Test the limits, as one claim, for the front's candidates or for `checkpoint` alone.

    With no limit it tests the run's choice, by the rule that chose it. "Cannot confirm" is a normal answer.
    With a cluster, at `address` or the job's own, the model is loaded only there.
    """
    folder = RunFolder.open(run, trust_code=True)
    if root:
        folder.find_audio(root)
    rule = Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language, folder.info.spec.search.gap, max_group_drop)
    choice, subject = Results(folder).choice, checkpoint
    if not rule.has_limits:
        rule, subject = Rule(**choice.rule) if choice.rule else rule, checkpoint or choice.checkpoint or None
        rule = replace(rule, worst_language=worst_language or rule.worst_language)
    results = Results(folder, gap or rule.measure, with_groups=rule.max_group_drop is not None)
    front, dev = results.front, results.dev
    rule = replace(rule, measure=front.measure, scored_by=front.scored_by)
    named = results.row(subject) if subject else None
    erm, earlier = erm_for(rule, front, named), len(folder.test.uses())
    if erm is None and confirmation.is_against_erm(rule):
        raise UserError("This run has no ERM checkpoint to compare with. Give a limit, such as --max-gap 5.")
    if seeds:
        require_train_extra(*SEARCH_MODULES)
    use = functools.cache(lambda: folder.test.begin_use("confirm"))
    with model_host(address, on_progress) as host:
        test = evidence_of_test(folder, on_progress, use, rule.measure, host)
        scope = Scope.of(folder, test)
        candidates = scope.obstacle(rule) or _candidates(results, rule, named, erm)
        if isinstance(candidates, str):
            reason = f"Cannot confirm, and the test split was not used: {candidates}"
            result = Verdict(claim=confirmation.claim_text(rule), reason=reason, rule=rule, test_uses=earlier)
            return scope.applied_to(result).as_json()

        result = scope.applied_to(confirmation.confirm(candidates, erm, dev, test, rule))
        result = result.model_copy(
            update={"test_uses": earlier + 1, "warning": _REPEAT.format(earlier) if earlier else None}
        )
        use()(result.as_json())
        if result.checkpoint:
            folder.write_selection(_confirmed(results, result, bool(checkpoint), subject == result.checkpoint))
        if seeds and is_head(str(result.subject)):
            say("Note: a linear head has no seed, so --seeds trains nothing.")
        elif seeds:
            host.release()  # the trials' workers may need its GPU
            again = _train_again(folder, str(result.subject), erm, seeds, address, say, on_progress, on_status)
            their_test = evidence_of_test(again, on_progress, measure=rule.measure, host=host)
            spread = seed_spread(again, their_test, rule, front.min_wf1)
            result = result.model_copy(update={"seeds": spread})
            use()(result.as_json())
        return result.as_json()


def _confirmed(results: Results, verdict: Verdict, is_named: bool, was_the_choice: bool) -> Choice:
    """A choice that is tested as it stands keeps its reason."""
    stored, how = results.run.selection(), "It was named" if is_named else "It was chosen, from dev figures alone,"
    reason = f"{how} for the claim that {verdict.claim}."
    if was_the_choice and not is_named:
        earlier = stored if stored and stored.checkpoint == results.choice.checkpoint else results.choice
        reason, is_named = earlier.reason, earlier.how == "named"
    return Choice(
        checkpoint=str(verdict.checkpoint),
        reason=reason,
        rule=asdict(verdict.rule),
        how="named" if is_named else "confirmed",
    )


def _candidates(results: Results, rule: Rule, row: Point | None, erm: Point | None) -> list[Point] | str:
    """In the order in which they are tested; or why there is none."""
    run, front, dev, against_erm = results.run, results.front, results.dev, confirmation.is_against_erm(rule)
    if row:
        if front.is_collapsed(row):
            return (
                f"{row.name} has collapsed: its dev {rule.score_name} of {row.score:.1f} is below {front.min_wf1:.1f}, "
                "and a model that tells no emotions apart has no gap either."
            )
        return f"{row.name} is ERM itself. --max-gap X tests its gap." if against_erm and row == erm else [row]
    meeting = confirmation.meets_on_dev(front, rule)
    if not meeting:
        closest = select(front, dev, rule).reason if not against_erm else "None has a smaller gap within those limits."
        return f"no checkpoint meets the claim even on dev. {closest}"
    standing = [row for row in meeting if row.name == results.choice.checkpoint]
    if standing and against_erm and run.info.spec.search.select == "no_cost":  # it was chosen for just such a claim
        return standing
    usable = [row for row in meeting if run.has_adapter(row.name) or run.test.predictions(row.name) is not None]
    return confirmation.in_testing_order(usable if usable and not run.has_folds else meeting, erm, dev, rule)


def _train_again(
    run: RunFolder,
    checkpoint: str,
    erm: Point | None,
    seeds: int,
    address: str | None,
    say: Say,
    on_progress: OnProgress,
    on_status: OnResult,
) -> RunFolder:
    """A run of ERM and the chosen setting under each new seed."""
    trial = run.trial(run.checkpoint(checkpoint).trial)
    first = run.spec_of(trial).train.seed + 1
    include = [
        settings | {"train.seed": seed}
        for seed in range(first, first + seeds)
        for settings in (erm.settings if erm and not erm.is_head else references(run.info.spec)["erm"], trial.settings)
    ]
    spec = run.info.spec.with_settings({"space": {}, "search.include": include, "search.max_hours": None})
    again = run.seeds_run(trial.number)
    with hold_lease(again.store):
        again.create_like(run, run.info.model_copy(update={"kind": "seeds", "spec": spec, "created": time.time()}))
        finish_search(again, address, say, on_progress, on_status)
    return again
