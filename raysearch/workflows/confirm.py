"""`confirm`: test a choice on unseen speakers, and see how it varies with the seed."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raysearch.config.settings import references
from raysearch.corpus.in_memory import as_file
from raysearch.errors import UserError
from raysearch.launch.inputs import TableSource
from raysearch.launch.stages import run_stages
from raysearch.optional_dependencies import SEARCH_MODULES, require_train_extra
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results.claims.request import Question
from raysearch.results.claims.verdicts import Verdict
from raysearch.results.results import Results
from raysearch.results.rule import Rule
from raysearch.results.seeds import seed_spread
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import hold_lease
from raysearch.runs.records import Choice, names_a_probe
from raysearch.scoring.confirmatory_test import ConfirmatoryTest
from raysearch.scoring.held_out import metrics_on_test
from raysearch.scoring.model_host import model_host


def confirm(
    run: str | Path,
    *,
    max_gap: float | None = None,
    max_wf1_drop: float | None = None,
    max_recall_gap: float | None = None,
    max_group_drop: float | None = None,
    worst_language: bool = False,
    gap: str | None = None,
    class_mix: str | None = None,
    each: Sequence[str] = (),
    checkpoint: str | None = None,
    data: TableSource = None,
    against: TableSource = None,
    label_map: Mapping[str, str] | None = None,
    seeds: int = 0,
    root: str | Path | None = None,
    address: str | None = None,
    trust_code: bool = False,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_status: OnResult = ignore,
) -> dict[str, Any]:
    """Test the limits, as one claim, for the front's candidates or for `checkpoint` alone.

    With no limit, the run's choice climbs the ladder, or is held to the limits that `select` was given. `data` has new
    speakers in place of the test split, and `against` another model's answers in place of ERM's. "Cannot confirm" is a
    normal answer. With a cluster, at `address` or the job's own, the model is loaded only there.

    `label_map` renames the labels of `data` and the answers in `against`. A label that the model lacks stops the test,
    unless it is renamed to itself, which leaves its rows out.
    """
    folder, data, against = RunFolder.open_to_work(run, trust_code, root), as_file(data), as_file(against)
    limits = Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language, max_group_drop=max_group_drop)
    question = Question.of(folder, limits, View.of(gap, class_mix, each), checkpoint, against is not None)
    if seeds and (data or against or question.rule.each):
        raise UserError(
            "--seeds compares with ERM on the test split, so it does not go with --data, --against or --each."
        )
    if label_map and not (data or against):
        raise UserError("--map renames the labels of --data and the answers of --against, but neither is given.")
    if seeds:
        require_train_extra(*SEARCH_MODULES)
    folder.restore_audio()
    for bands in question.rule.view.bands(folder):
        say(bands)
    with model_host(address, on_progress) as host:
        hearing = ConfirmatoryTest(question, data, against, label_map or {}, host, say, on_progress)
        verdict, use = hearing.verdict()
        # A full disk may have ended an earlier call after its verdict was stored, and before its choice or report.
        if use and verdict.checkpoint and (hearing.is_new or folder.selection_is_older_than(use.time)):
            folder.write_selection(_confirmed(question, verdict, is_named=bool(checkpoint)))
        if seeds and use and names_a_probe(str(verdict.subject)):
            say("Note: a probe has no seed, so --seeds trains nothing.")
        elif seeds and use:
            host.release()  # the trials' workers may need its GPU
            again = _train_again(question.results, str(verdict.subject), seeds, address, say, on_progress, on_status)
            their_test = metrics_on_test(again, on_progress, view=verdict.rule.view, host=host)
            spread = seed_spread(again, their_test, verdict.rule, question.results.front.min_wf1)
            folder.test.record(use, (verdict := verdict.model_copy(update={"seeds": spread})).as_json())
    report_lacks_it = use and (hearing.is_new or seeds or folder.derived.report_is_older_than(use.time))
    if report_lacks_it and folder.derived.has_report():
        from raysearch.report.page import write_report  # matplotlib is slow to import

        write_report(Results(folder))
    return verdict.as_json()


def _confirmed(question: Question, verdict: Verdict, is_named: bool) -> Choice:
    """A choice that is tested as it stands keeps its reason."""
    results = question.results
    stored, how = results.run.selection(), "It was named" if is_named else "It was chosen, from dev figures alone,"
    reason = f"{how} for the claim that {verdict.claim}."
    if question.row and not is_named:
        earlier = stored if stored and stored.checkpoint == results.choice.checkpoint else results.choice
        reason, is_named = earlier.reason, earlier.how == "named"
    return Choice(
        checkpoint=str(verdict.checkpoint),
        reason=reason,
        rule=asdict(question.rule),
        how="named" if is_named else "confirmed",
    )


def _train_again(
    results: Results,
    checkpoint: str,
    seeds: int,
    address: str | None,
    say: Say,
    on_progress: OnProgress,
    on_status: OnResult,
) -> RunFolder:
    """A run of ERM and the chosen setting under each new seed."""
    run, erm = results.run, results.front.baseline(results.row(checkpoint))
    trial = run.trial(run.checkpoint(checkpoint).trial)
    first = run.spec_of(trial).train.seed + 1
    include = [
        settings | {"train.seed": seed}
        for seed in range(first, first + seeds)
        for settings in (erm.settings if erm and not erm.is_probe else references(run.info.spec)["erm"], trial.settings)
    ]
    spec = run.info.spec.with_settings(run.tuning | {"space": {}, "search.include": include, "search.max_hours": None})
    again = run.seeds_run(trial.number)
    with hold_lease(again.store):
        again.create_like(run, run.info.model_copy(update={"kind": "seeds", "spec": spec, "created": time.time()}))
        again.test.record_copies(run.test.copies() or {})
        run_stages(again, address, say, on_progress, on_status)
    return again
