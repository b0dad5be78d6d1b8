"""Run a search's trials with Ray Tune, on a cluster that is already joined."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune

from raysearch.analysis.status import run_status
from raysearch.data.parallel import OnProgress
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Trial
from raysearch.search.curves import curve_events
from raysearch.search.loggers import named_callbacks
from raysearch.search.pool import Pool, on_this_node
from raysearch.search.sampler import study_journal
from raysearch.search.searcher import RunSearcher
from raysearch.search.trial import LeasedTrial

OnStatus = Callable[[dict[str, Any]], None]
_SHARE_FOR_UPDATES = 0.02  # of the driver's time; they take longer as the run grows


class _Watcher(tune.Callback):
    """Keeps the user, and the files that are derived from the records, up to date."""

    def __init__(self, run: RunFolder, pool: Pool, on_progress: OnProgress, on_status: OnStatus) -> None:
        self._run, self._pool, self._on_progress, self._on_status = run, pool, on_progress, on_status
        self._changed, self._due = False, 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and nothing ever loads that

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any) -> None:
        self._changed = True
        if "checkpoint" in result:
            checkpoint = self._run.checkpoint(result["checkpoint"])
            self._run.write_curve(checkpoint, curve_events(checkpoint))

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        with contextlib.suppress(UserError):  # nodes that have left may come back
            self._pool.grow()
        if activity := self._pool.activity():
            self._on_progress(*activity)
        if self._changed:
            self._changed = False
            self.update()
        self._due = started + max(1.0, (time.monotonic() - started) / _SHARE_FOR_UPDATES)

    def update(self) -> None:
        self._run.write_index()
        self._run.write_study(study_journal(self._run))
        self._on_status(run_status(self._run))


def run_trials(
    run: RunFolder,
    waiting: list[Trial],
    count: int,
    say: Callable[[str], None],
    on_progress: OnProgress,
    on_status: OnStatus,
) -> None:
    """Run `count` trials: the `waiting` ones, then new ones."""
    loggers = named_callbacks(run.info.spec.search.callbacks)
    with tempfile.TemporaryDirectory(prefix="raysearch-", ignore_cleanup_errors=True) as scratch:
        pool = Pool(run, count, Path(scratch))
        device = "GPUs" if pool.needs["GPU"] else "CPUs"
        say(f"Trials to run: {count}, {pool.grow()} at a time on {device}. Ray and DeepSpeed log to {run.log_address}")
        watcher = _Watcher(run, pool, on_progress, on_status)
        try:
            tune.Tuner(
                tune.with_resources(LeasedTrial, tune.PlacementGroupFactory([on_this_node()])),
                tune_config=tune.TuneConfig(
                    search_alg=RunSearcher(run, pool, waiting), num_samples=count, reuse_actors=True
                ),
                run_config=tune.RunConfig(
                    name=pool.name,
                    storage_path=scratch,
                    callbacks=[watcher, *loggers],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    failure_config=tune.FailureConfig(max_failures=2),
                    verbose=0,
                ),
            ).fit()
        except Exception:
            pool.close()
            raise
        finally:
            watcher.update()
        pool.close()
