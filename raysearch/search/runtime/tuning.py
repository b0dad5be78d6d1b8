"""Run a search's trials with Ray Tune, on a cluster that is already joined."""

import contextlib
import tempfile
from pathlib import Path

import ray
from ray import tune

from raysearch import user_code
from raysearch.progress import OnProgress, OnResult, Say
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import folds_of
from raysearch.runs.records import Trial
from raysearch.search.exports.exporter import Exporter
from raysearch.search.policy.cross_validation import CrossValidation
from raysearch.search.policy.trial_queue import TrialQueue
from raysearch.search.runtime.capacity import require_capacity, settled, slots_now
from raysearch.search.runtime.connection import scratch_prefix
from raysearch.search.runtime.mailboxes import Mailboxes
from raysearch.search.runtime.monitor import Monitor
from raysearch.search.runtime.ray_private import has_dashboard
from raysearch.search.runtime.retries import MAX_RESTARTS
from raysearch.search.runtime.trainable import ResidentTrial
from raysearch.search.runtime.tune_hooks import QueueScheduler, QueueSearcher
from raysearch.search.runtime.worker_group import Job


def run_trials(
    run: RunFolder,
    waiting: list[Trial],
    log: Path,
    say: Say,
    on_progress: OnProgress,
    on_status: OnResult,
    trainable: type[ResidentTrial] = ResidentTrial,
) -> None:
    """Run the `waiting` trials and then new ones, up to the budget or as many as the wall time allows."""
    exporter = Exporter(run, say)
    resources = run.info.spec.resources
    folds = len(folds_of(run))
    require_capacity(resources)
    trial_queue = CrossValidation(run, waiting) if folds else TrialQueue(run, waiting)
    beside_driver = {f"node:{ray.util.get_node_ip_address()}": 0.0001}  # and it takes no CPU from the workers
    mailboxes = ray.remote(Mailboxes).options(num_cpus=0, resources=beside_driver, max_concurrency=10**5).remote()
    with tempfile.TemporaryDirectory(prefix=scratch_prefix(), ignore_cleanup_errors=True) as scratch:
        job = Job(run.location, resources, mailboxes, scratch, has_dashboard(), user_code.hand_over(run.info.spec.code))
        monitor = Monitor(run, job, exporter, log, say, on_progress, on_status)
        tuner = tune.Tuner(
            tune.with_resources(tune.with_parameters(trainable, job=job), tune.PlacementGroupFactory([beside_driver])),
            tune_config=tune.TuneConfig(
                search_alg=QueueSearcher(trial_queue, monitor),
                scheduler=QueueScheduler(trial_queue, monitor),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=lambda trial: trial.config["name"],
                trial_dirname_creator=lambda trial: f"{trial.config['name']}-{trial.trial_id}",
            ),
            run_config=tune.RunConfig(
                name=Path(scratch).name,
                storage_path=scratch,
                callbacks=[exporter.loggers],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                failure_config=tune.FailureConfig(max_failures=MAX_RESTARTS),
                verbose=0,
            ),
        )
        try:
            with monitor.running():
                if not slots_now(resources):  # a trial begun now would not know whether it will have a GPU
                    say("No node has room for a trial yet. The search asks the autoscaler for one, and waits.")
                    monitor.wait_for_capacity()
                say(_opening_message(run, trial_queue.trials_left, folds, monitor.slots))
                tuner.fit()
        except KeyboardInterrupt:
            with contextlib.suppress(OSError):
                run.write_index()
            raise


def _opening_message(run: RunFolder, trials: int, folds: int, slots: int) -> str:
    in_folds = f", each in {folds} folds" if folds else ""
    tune_trials = trials * max(folds, 1)
    at_a_time = min(slots, max(tune_trials, 1))
    devices = "GPUs" if settled(run.info.spec.resources).gpus_per_worker else "CPUs"
    return (
        f"Trials to run: {trials}{in_folds}, {at_a_time} at a time on {devices}. "
        f"Ray and DeepSpeed log to {run.derived.log_address}"
    )
