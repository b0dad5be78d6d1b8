"""The two stages of a search: fitting the probes, and running the fine-tuned trials.

Each stage does only the work that the run still lacks, so a resumed run goes through the same calls as a new one.
"""

import contextlib
from collections.abc import Iterator

from raysearch.errors import DiskFull, StorageError, TrainingError
from raysearch.progress import OnProgress, OnResult, Say
from raysearch.results.results import missing_refits
from raysearch.results.status import is_out_of_time
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import publishing
from raysearch.search.runtime.address import cluster_address


def run_stages(run: RunFolder, address: str | None, say: Say, on_progress: OnProgress, on_status: OnResult) -> None:
    """Take a started run through the steps of `workflows.search`. The demo, a preflight and `confirm` use this."""
    on_progress = publishing(run.store, on_progress)
    say_plan_notes(run, say)
    fit_probes(run, address, say, on_progress)
    run_fine_tuned_trials(run, address, say, on_progress, on_status)


def say_plan_notes(run: RunFolder, say: Say) -> None:
    """Tell the user what the plan of a search has to note. Other kinds of run have no notes."""
    if run.info.kind == "search":
        for note in run.plan.notes():
            say(f"Note: {note}")


def fit_probes(run: RunFolder, address: str | None, say: Say, on_progress: OnProgress) -> None:
    """Fit the probes that the run lacks, in this process.

    If a worker has to compute their features, they stay unfitted here, and the next stage gives them to a worker.
    """
    from raysearch.launch.probe_stage import fit_probes_in_the_driver  # it needs the training extra

    with _storage_errors_explained():
        if run.lacks_probes() and not is_out_of_time(run):
            is_local = cluster_address(address) == "local"
            fit_probes_in_the_driver(run, is_local, say, on_progress)


def run_fine_tuned_trials(
    run: RunFolder, address: str | None, say: Say, on_progress: OnProgress, on_status: OnResult
) -> None:
    """Run the trials that the budget still holds, on Ray. Ray is not started if there is nothing to do.

    Raises:
        StorageError: If the run folder cannot be read or written.
        TrainingError: If every trial of the budget has failed, or the search had to stop.
    """
    with _storage_errors_explained():
        _run_on_ray(run, address, say, on_progress, on_status)
    ends = run.trial_ends()
    if ends and len(ends) >= run.plan.budget and all(end.cause for end in ends.values()):
        raise TrainingError(
            f"All {len(ends)} trials failed. The first cause: {ends[min(ends)].cause}\nLog: {run.derived.log_address}"
        )


def _run_on_ray(run: RunFolder, address: str | None, say: Say, on_progress: OnProgress, on_status: OnResult) -> None:
    from raysearch.search.runtime.connection import ray_cluster
    from raysearch.search.runtime.output_capture import output_to

    waiting = run.unfinished_trials()
    has_work = waiting or len(run.trials()) < run.plan.budget or run.lacks_probes() or missing_refits(run)
    if not has_work or is_out_of_time(run):
        return
    with run.derived.log_file() as log, output_to(log), ray_cluster(address, run.info.spec.resources):
        from raysearch.search.runtime.tuning import run_trials  # imports Ray, which must first see its settings

        run_trials(run, waiting, log, say, on_progress, on_status)


@contextlib.contextmanager
def _storage_errors_explained() -> Iterator[None]:
    """Turn an `OSError` into a `StorageError` that says how to go on. `DiskFull` has a message of its own."""
    try:
        yield
    except DiskFull:
        raise
    except OSError as error:
        raise StorageError(
            f"The search has stopped: {error}\nWhat was finished is kept. Put that right, and the same command "
            "goes on from there."
        ) from None
