"""`confirm`: test a choice on the unseen split, and see how it varies with the seed."""

import time
from pathlib import Path
from typing import Any

from raysearch.analysis import confirmation
from raysearch.analysis.evidence import Evidence
from raysearch.analysis.front import Front
from raysearch.analysis.rule import Rule, erm_for, select
from raysearch.analysis.seeds import seed_spread
from raysearch.config.settings import references
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import hold_lease
from raysearch.workflows.held_out import evidence_of_test
from raysearch.workflows.run_setup import require_train_extra
from raysearch.workflows.search import SEARCH_MODULES, finish_search


def confirm(
    run: str | Path,
    *,
    max_gap: float | None = None,
    max_wf1_drop: float | None = None,
    worst_language: bool = False,
    checkpoint: str | None = None,
    seeds: int = 0,
    address: str | None = None,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_status: OnResult = ignore,
) -> dict[str, Any]:
    """Test one claim for the front's candidates, or for `checkpoint` alone. "Cannot confirm" is a normal answer."""
    folder = RunFolder.open(run)
    rule = Rule(max_gap, max_wf1_drop, worst_language=worst_language, measure=folder.info.spec.search.gap)
    confirmation.require_one_claim(rule)
    if seeds:
        require_train_extra(*SEARCH_MODULES)
    front, dev, test = Front.of_run(folder), Evidence.of_dev(folder), evidence_of_test(folder, on_progress)
    erm, earlier = erm_for(rule, front), len(folder.test_uses())
    if checkpoint is None:
        candidates = confirmation.ordered_candidates(front, dev, rule)
    else:
        candidates = [row for row in front.rows if row.name == folder.checkpoint(checkpoint).name]
    if not candidates:
        closest = (
            select(front, rule).reason if max_gap is not None else "None has a smaller dev gap than ERM at that cost."
        )
        reason = f"Cannot confirm: no checkpoint meets the claim even on dev, so the test split was not used. {closest}"
        return confirmation.Verdict(
            claim=confirmation.claim_text(rule), reason=reason, rule=rule, test_uses=earlier
        ).as_json()
    warning = None
    if earlier:
        warning = (
            f"The test split has been used {earlier} time(s) before. Each new claim tried on it adds to the chance "
            "of a false confirmation, so the 95% no longer holds for the best of them."
        )
    record = folder.begin_test_use("confirm")
    result = confirmation.confirm(candidates, erm, dev, test, rule)
    result = result.model_copy(update={"test_uses": earlier + 1, "warning": warning})
    record(result.as_json())
    how = "was named" if checkpoint else "was chosen, from dev figures alone,"
    folder.write_selection(str(result.subject), f"It {how} for the claim that {result.claim}.")
    if seeds:
        again = _train_again(folder, str(result.subject), seeds, address, say, on_progress, on_status)
        spread = seed_spread(again, evidence_of_test(again, on_progress), rule, front.min_wf1)
        result = result.model_copy(update={"seeds": spread})
        record(result.as_json())
    return result.as_json()


def _train_again(
    run: RunFolder,
    checkpoint: str,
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
        for settings in (references(run.info.spec)["erm"], trial.settings)
    ]
    spec = run.info.spec.with_settings({"space": {}, "search.include": include, "search.max_hours": None})
    again = run.seeds_run(trial.number)
    with hold_lease(again.store):
        again.create_like(run, run.info.model_copy(update={"kind": "seeds", "spec": spec, "created": time.time()}))
        finish_search(again, address, say, on_progress, on_status)
    return again
