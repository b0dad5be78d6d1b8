"""Take a search to its end."""

from raysearch.errors import DiskFull, StorageError, TrainingError
from raysearch.progress import OnProgress, OnResult, Say
from raysearch.results.results import missing_refits
from raysearch.results.status import is_out_of_time
from raysearch.runs.folder import RunFolder
from raysearch.search.runtime.address import cluster_address


def run_stages(run: RunFolder, address: str | None, say: Say, on_progress: OnProgress, on_status: OnResult) -> None:
    """Fit the probes, and then run the fine-tuned trials that the budget still holds."""
    from raysearch.launch.probe_stage import fit_probes_in_the_driver  # it needs the training extra

    for note in run.plan.notes() if run.info.kind == "search" else ():
        say(f"Note: {note}")
    try:
        if run.lacks_probes() and not is_out_of_time(run):
            fit_probes_in_the_driver(run, cluster_address(address) == "local", say, on_progress)
        _run_trials(run, address, say, on_progress, on_status)
    except DiskFull:
        raise
    except OSError as error:
        raise StorageError(
            f"The search has stopped: {error}\nWhat was finished is kept. Put that right, and the same command "
            "goes on from there."
        ) from None
    ends = run.trial_ends()
    if ends and len(ends) >= run.plan.budget and all(end.cause for end in ends.values()):
        raise TrainingError(
            f"All {len(ends)} trials failed. The first cause: {ends[min(ends)].cause}\nLog: {run.derived.log_address}"
        )


def _run_trials(run: RunFolder, address: str | None, say: Say, on_progress: OnProgress, on_status: OnResult) -> None:
    from raysearch.search.runtime.connection import ray_cluster
    from raysearch.search.runtime.output_capture import output_to

    waiting = run.unfinished_trials()
    has_work = waiting or len(run.trials()) < run.plan.budget or run.lacks_probes() or missing_refits(run)
    if has_work and not is_out_of_time(run):
        with run.derived.log_file() as log, output_to(log), ray_cluster(address, run.info.spec.resources):
            from raysearch.search.runtime.tuning import run_trials  # imports Ray, which must first see its settings

            run_trials(run, waiting, log, say, on_progress, on_status)
