"""`confirm`: test a choice on the unseen split, and see how it varies with the seed."""

import statistics
import time
from pathlib import Path
from typing import Any

from raysearch.analysis import confirmation
from raysearch.analysis.evidence import Evidence
from raysearch.analysis.front import Front, best_wf1
from raysearch.analysis.rule import Rule, choose, erm_for, select
from raysearch.config.space import ERM
from raysearch.errors import UserError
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
        candidates = [row for row in front.rows if row["checkpoint"] == folder.checkpoint(checkpoint).name]
    if not candidates:
        closest = (
            select(front, rule)["reason"]
            if max_gap is not None
            else "None has a smaller dev gap than ERM at that cost."
        )
        reason = f"Cannot confirm: no checkpoint meets the claim even on dev, so the test split was not used. {closest}"
        return confirmation.verdict(rule, False, reason) | {"test_uses": earlier, "warning": None}
    warning = None
    if earlier:
        warning = (
            f"The test split has been used {earlier} time(s) before. Each new claim tried on it adds to the chance "
            "of a false confirmation, so the 95% no longer holds for the best of them."
        )
    record = folder.begin_test_use("confirm")
    result = confirmation.confirm(candidates, erm, dev, test, rule)
    result.update(test_uses=earlier + 1, warning=warning)
    record(result)
    how = "was named" if checkpoint else "was chosen, from dev figures alone,"
    folder.write_selection(result["subject"], f"It {how} for the claim that {result['claim']}.")
    if seeds:
        again = _train_again(folder, result["subject"], seeds, address, say, on_progress, on_status)
        result["seeds"] = _spread(again, front, rule, seeds, on_progress)
        record(result)
    return result


def _train_again(
    run: RunFolder,
    checkpoint: str,
    seeds: int,
    address: str | None,
    say: Say,
    on_progress: OnProgress,
    on_status: OnResult,
) -> RunFolder:
    """A run in which trials 2k and 2k + 1 are ERM and the chosen settings under the k-th new seed."""
    trial = run.trial(run.checkpoint(checkpoint).trial)
    first = run.spec_of(trial).train.seed + 1
    include = [
        settings | {"train.seed": seed} for seed in range(first, first + seeds) for settings in (ERM, trial.settings)
    ]
    spec = run.info.spec.with_settings({"space": {}, "search.include": include, "search.max_hours": None})
    again = run.seeds_run(trial.number)
    with hold_lease(again.store):
        again.create_like(run, run.info.model_copy(update={"kind": "seeds", "spec": spec, "created": time.time()}))
        finish_search(again, address, say, on_progress, on_status)
    return again


def _spread(again: RunFolder, front: Front, rule: Rule, seeds: int, on_progress: OnProgress) -> dict[str, Any]:
    trials, test = Front.of_run(again, front.min_wf1).by_trial(), evidence_of_test(again, on_progress)
    runs = []
    for index in range(seeds):
        erm, own = best_wf1(trials.get(2 * index, [])), trials.get(2 * index + 1, [])
        if erm is None or not own:
            raise UserError(f"A repeated trial failed. `raysearch status {again.location}` has the cause.")
        sound = [row for row in own if not front.is_collapsed(row)]
        chosen = choose(sound, erm, rule)[0]
        # A seed that meets the rule in no epoch still counts, by its closest one.
        picked = chosen or min(sound or own, key=lambda row: (rule.excess(row, erm), -row["wf1"]))
        entry = {"seed": again.trial(2 * index).settings["train.seed"], "met_rule_on_dev": chosen is not None}
        for side, row in (("chosen", picked), ("erm", erm)):
            figures = test.figures(row["checkpoint"])
            entry[side] = {
                "checkpoint": row["checkpoint"],
                "wf1": figures["wf1"],
                "avg_gap": figures["avg_gap"],
                "gap": figures["gap"],
            }
        runs.append(entry)

    def spread(side: str, name: str) -> dict[str, float | None]:
        values = [entry[side][name] for entry in runs]
        deviation = statistics.stdev(values) if len(values) > 1 else None
        return {"mean": statistics.mean(values), "sd": deviation, "min": min(values), "max": max(values)}

    sides = {side: {name: spread(side, name) for name in ("wf1", "avg_gap", "gap")} for side in ("chosen", "erm")}
    return {"run": again.location, "runs": runs, **sides}
