"""`search`: many trials in parallel, and their front."""

from pathlib import Path
from typing import Any

from raysearch.analysis.choice import missing_refits, standing_choice
from raysearch.analysis.front import Front
from raysearch.analysis.status import is_out_of_time, run_status
from raysearch.config.idle import require_acting
from raysearch.config.loading import Overrides
from raysearch.errors import StorageError, TrainingError
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.runs.folder import RunFolder
from raysearch.search.runtime.address import cluster_address
from raysearch.workflows.front import front
from raysearch.workflows.inputs import SpecSource, spec_from
from raysearch.workflows.report import report
from raysearch.workflows.run_setup import require_train_extra, run_folder_at, started_run

SEARCH_MODULES = ("ray", "optuna", "deepspeed")


def search(
    spec: SpecSource,
    out: str | Path,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_status: OnResult = ignore,
) -> dict[str, Any]:
    """Run or resume a search. Returns what `status` and `front` do, the run's `choice`, and the `report`."""
    loaded = spec_from(spec, overrides)
    require_train_extra(*SEARCH_MODULES)
    if not run_folder_at(out).exists():
        require_acting(loaded)
    with started_run(out, loaded, "search", say, on_progress) as run:
        finish_search(run, address, say, on_progress, on_status)
    choice = standing_choice(run, Front.of_run(run)).as_json()
    return run_status(run).as_json() | front(run.location) | {"choice": choice, "report": report(run.location)}


def finish_search(run: RunFolder, address: str | None, say: Say, on_progress: OnProgress, on_status: OnResult) -> None:
    """Make the heads, and run the trials that the budget still holds."""
    from raysearch.workflows.first_answer import heads_meanwhile

    for note in run.plan.notes() if run.info.kind == "search" else ():
        say(f"Note: {note}")
    try:
        with heads_meanwhile(run, cluster_address(address) == "local", say, on_progress):
            _run_trials(run, address, say, on_progress, on_status)
    except OSError as error:
        raise StorageError(
            f"The search has stopped: {error}\nWhat was finished is kept. Put that right, and the same command "
            "goes on from there."
        ) from None
    ends = run.trial_ends()
    if len(ends) >= run.plan.budget and all(end.cause for end in ends.values()):
        raise TrainingError(
            f"All {len(ends)} trials failed. The first cause: {ends[min(ends)].cause}\nLog: {run.log_address}"
        )


def _run_trials(run: RunFolder, address: str | None, say: Say, on_progress: OnProgress, on_status: OnResult) -> None:
    from raysearch.search.runtime.connection import ray_cluster
    from raysearch.search.runtime.output_capture import output_to

    waiting = run.unfinished_trials()
    if (waiting or len(run.trials()) < run.plan.budget or missing_refits(run)) and not is_out_of_time(run):
        with run.log_file() as log, output_to(log), ray_cluster(address, run.info.spec.resources):
            from raysearch.search.runtime.tuning import run_trials  # imports Ray, which must first see its settings

            run_trials(run, waiting, log, say, on_progress, on_status)
