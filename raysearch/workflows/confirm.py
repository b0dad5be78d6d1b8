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
from raysearch.runs.held_out import SplitUse
from raysearch.runs.lease import hold_lease
from raysearch.runs.records import Choice, names_a_probe
from raysearch.scoring.confirmatory_test import ConfirmatoryTest
from raysearch.scoring.held_out import metrics_on_test
from raysearch.scoring.model_host import ModelHost, model_host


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
    """Test the limits, as one claim, on speakers that played no part in training or choosing.

    With limits, the front's candidates are tested. With none, the run's choice is held to the limits that `select`
    was given, or else climbs the ladder of claims. The run records the use of the clips, and a confirmed checkpoint
    becomes its choice. A checkpoint that has no weights yet is refitted before it is scored.

    Args:
        run: The run folder, as a path or an address.
        max_gap: A limit on the gap, in points.
        max_wf1_drop: A limit on the score given up against ERM, in points.
        max_recall_gap: A limit on every class's recall gap, in points.
        max_group_drop: A limit on the W-F1 that any group loses against ERM, in points.
        worst_language: Whether to judge the worst language's gap instead of the mean over languages.
        gap: The measure of the gap, such as `avg_gap`. The default is the spec's `search.gap`.
        class_mix: `equal` weighs every group to the same class shares, and `observed` does not. The default is the
            spec's `search.class_mix`.
        each: Attributes to judge one by one, such as `gender` and `age:30,50`.
        checkpoint: The only checkpoint to test.
        data: A manifest of new speakers, to test on in place of the test split.
        against: A table of another model's answers, with `audio` and `prediction`, to compare with in place of
            ERM's.
        label_map: Renames the labels of `data` and the answers in `against`. A label that the model lacks stops the
            test, unless it is renamed to itself, which leaves its rows out.
        seeds: How many other seeds to train the choice and ERM with, to show how the result varies.
        root: The folder where the run's audio is now, if it has moved.
        address: A Ray cluster on which to run the model. The default is the job's cluster, or else this process.
        trust_code: Whether to import the user's own code that a stored run or export names.
        say: Called with each note or warning for the user.
        on_progress: Called with a task's name, the count done and the total.
        on_status: Called with the status of the trials that `seeds` starts.

    Returns:
        The `verdict`, with the `checkpoint`, what was `tested`, `versus_erm`, `harm`, `caveats` and `seeds`. "Cannot
            confirm" is a normal answer, and not an error.

    Raises:
        UserError: The arguments do not go together, the run or a table cannot be used, `data` is not new to the run,
            or no language has two groups to compare.
        TrainingError: A refit or the training with other seeds failed.
    """
    # Work out what is asked.
    folder = RunFolder.open_to_work(run, trust_code, root)
    data = as_file(data)
    against = as_file(against)
    limits = Rule(max_gap, max_wf1_drop, max_recall_gap, worst_language, max_group_drop=max_group_drop)
    question = Question.of(folder, limits, View.of(gap, class_mix, each), checkpoint, against is not None)
    if seeds < 0:
        raise UserError(f"seeds must be 0 or more, and is {seeds}.")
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
        # Test the claim on the unseen clips, or fetch its verdict if it has been tested on them before.
        # Setting the test up reads the clips, and looks for copies among them.
        test = ConfirmatoryTest(question, data, against, label_map or {}, host, say, on_progress)
        verdict, use = test.verdict()
        if use is None:  # nothing could be tested, and the verdict says why
            return verdict.as_json()

        # Make a confirmed checkpoint the run's choice. A stored verdict may need this too, since a full disk may
        # have ended an earlier call after its verdict was stored, and before its choice or its report was.
        if verdict.checkpoint and (test.is_new or folder.selection_is_older_than(use.time)):
            folder.write_selection(_confirmed_choice(question, verdict, is_named=bool(checkpoint)))

        # See how the result varies with the seed.
        if seeds and names_a_probe(str(verdict.subject)):
            say("Note: a probe has no seed, so --seeds trains nothing.")
        elif seeds:
            host.release()  # the trials' workers may need its GPU
            seeds_run = _train_with_new_seeds(
                question.results, str(verdict.subject), seeds, address, say, on_progress, on_status
            )
            verdict = _with_seed_spread(verdict, question, seeds_run, host, on_progress)
            folder.test.record(use, verdict.as_json())

    _update_report(folder, use, has_changed=test.is_new or bool(seeds))
    return verdict.as_json()


def _confirmed_choice(question: Question, verdict: Verdict, is_named: bool) -> Choice:
    """Return the choice to store for a confirmed checkpoint. If it was the run's choice before, it keeps its reason."""
    results = question.results
    stored = results.run.selection()
    if is_named:
        reason = f"It was named for the claim that {verdict.claim}."
    elif question.row:
        earlier = stored if stored and stored.checkpoint == results.choice.checkpoint else results.choice
        reason = earlier.reason
        is_named = earlier.how == "named"
    else:
        reason = f"It was chosen, from dev figures alone, for the claim that {verdict.claim}."
    return Choice(
        checkpoint=str(verdict.checkpoint),
        reason=reason,
        rule=asdict(question.rule),
        how="named" if is_named else "confirmed",
    )


def _train_with_new_seeds(
    results: Results,
    checkpoint: str,
    seeds: int,
    address: str | None,
    say: Say,
    on_progress: OnProgress,
    on_status: OnResult,
) -> RunFolder:
    """Train ERM and the checkpoint's setting under each new seed, and return the run that holds those trials."""
    run = results.run
    erm = results.front.baseline(results.row(checkpoint))
    erm_settings = erm.settings if erm and not erm.is_probe else references(run.info.spec)["erm"]
    trial = run.trial(run.checkpoint(checkpoint).trial)
    first_seed = run.spec_of(trial).train.seed + 1
    include = []
    for seed in range(first_seed, first_seed + seeds):
        include.append(erm_settings | {"train.seed": seed})
        include.append(trial.settings | {"train.seed": seed})
    spec = run.info.spec.with_settings(run.tuning | {"space": {}, "search.include": include, "search.max_hours": None})
    seeds_run = run.seeds_run(trial.number)
    with hold_lease(seeds_run.store):
        seeds_run.create_like(run, run.info.model_copy(update={"kind": "seeds", "spec": spec, "created": time.time()}))
        seeds_run.test.record_copies(run.test.copies() or {})
        run_stages(seeds_run, address, say, on_progress, on_status)
    return seeds_run


def _with_seed_spread(
    verdict: Verdict, question: Question, seeds_run: RunFolder, host: ModelHost, on_progress: OnProgress
) -> Verdict:
    """Return the verdict with the spread of the test figures over the trials of `seeds_run`."""
    test_metrics = metrics_on_test(seeds_run, on_progress, view=verdict.rule.view, host=host)
    spread = seed_spread(seeds_run, test_metrics, verdict.rule, question.results.front.min_wf1)
    return verdict.model_copy(update={"seeds": spread})


def _update_report(run: RunFolder, use: SplitUse, has_changed: bool) -> None:
    """Write the run's report again, if it has one that does not yet show the verdict."""
    is_stale = has_changed or run.derived.report_is_older_than(use.time)
    if is_stale and run.derived.has_report():
        from raysearch.report.page import write_report  # matplotlib is slow to import

        write_report(Results(run))
