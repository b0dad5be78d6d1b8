"""Run a search's trials with Ray Tune, on a cluster that is already joined."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import ray
from ray import tune

from raysearch.progress import OnProgress, OnResult
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Trial
from raysearch.search.exports.tune_loggers import named_callbacks
from raysearch.search.policy.ledger import Ledger
from raysearch.search.runtime.monitor import Monitor
from raysearch.search.runtime.pool import Pool, on_this_node
from raysearch.search.runtime.scheduler import FrontScheduler
from raysearch.search.runtime.searcher import RunSearcher
from raysearch.search.runtime.trial import BoardTrial


def run_trials(
    run: RunFolder,
    waiting: list[Trial],
    count: int,
    log: Path,
    say: Callable[[str], None],
    on_progress: OnProgress,
    on_status: OnResult,
    make_pool: Callable[[RunFolder, int, Path], Pool] = Pool,
) -> None:
    """Run `count` trials, the `waiting` ones and then new ones, or as many as the wall time allows."""
    loggers = named_callbacks(run.info.spec.search.callbacks)
    for trial in waiting:
        run.add_trial(trial.model_copy(update={"resources": run.info.spec.resources}))
    ledger = Ledger.of_run(run)
    scheduler = FrontScheduler(ledger)
    with tempfile.TemporaryDirectory(prefix="raysearch-", ignore_cleanup_errors=True) as scratch:
        pool = make_pool(run, count, Path(scratch))
        monitor = Monitor(run, pool, log, on_progress, on_status)
        pool.tend()
        device = "GPUs" if pool.needs["GPU"] else "CPUs"
        say(f"Trials to run: {count}, {pool.slots} at a time on {device}. Ray and DeepSpeed log to {run.log_address}")
        try:
            with monitor.running():
                tune.Tuner(
                    tune.with_resources(BoardTrial, tune.PlacementGroupFactory([on_this_node()])),
                    tune_config=tune.TuneConfig(
                        search_alg=RunSearcher(run, pool, ledger, waiting, scheduler.stopped),
                        scheduler=scheduler,
                        num_samples=count,
                        reuse_actors=True,
                    ),
                    run_config=tune.RunConfig(
                        name=pool.name,
                        storage_path=scratch,
                        callbacks=loggers,
                        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                        failure_config=tune.FailureConfig(max_failures=2),
                        verbose=0,
                    ),
                ).fit()
        except KeyboardInterrupt:
            with contextlib.suppress(OSError):
                run.write_index()
            raise
        finally:
            pool.close()
        if fault := ray.get(pool.board.overview.remote())[0]:
            raise fault
    monitor.finish()
