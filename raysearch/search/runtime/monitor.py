"""The driver's chores, in threads of their own, so that Tune's loop never waits for them."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import ray

from raysearch.analysis.status import run_status
from raysearch.progress import OnProgress, OnResult
from raysearch.runs.folder import RunFolder
from raysearch.search.exports.tensorboard import curve_events
from raysearch.search.policy.retention import Retention
from raysearch.search.policy.sampler import study_journal
from raysearch.search.runtime.board import Activity
from raysearch.search.runtime.pool import Pool

_SHARE_FOR_UPDATES = 0.02  # of one core, for each chore; they take longer as the run grows


class Monitor:
    def __init__(self, run: RunFolder, pool: Pool, log: Path, on_progress: OnProgress, on_status: OnResult) -> None:
        self._run, self._pool, self._log, self._on_progress, self._on_status = run, pool, log, on_progress, on_status
        self._began = time.monotonic() - run.seconds_spent()
        self._retention = Retention(run)
        self._drawn: set[str] = set()
        self._seen: tuple[int, int] | None = None
        self._activity: Activity | None = None
        self._done = threading.Event()

    def _watch(self) -> None:
        self._pool.tend()
        fault, activity = ray.get(self._pool.board.overview.remote())
        if activity and activity != self._activity and activity[0] != "Evaluating":
            self._activity = activity
            self._on_progress(*activity)
        hours = self._run.info.spec.search.max_hours
        if fault or (hours and time.monotonic() - self._began > 3600 * hours):
            self._pool.halt()

    def _update(self) -> None:
        """The user's view, and the files that are derived from the records."""
        run = self._run
        run.write_seconds_spent(time.monotonic() - self._began)
        run.upload_log(self._log)
        checkpoints = run.checkpoints()
        seen = (len(checkpoints), len(run.trial_ends()))
        if seen == self._seen:
            return
        self._seen = seen
        for checkpoint in checkpoints:
            if checkpoint.name not in self._drawn:
                run.write_curve(checkpoint, curve_events(checkpoint))
                self._drawn.add(checkpoint.name)
        run.write_index()
        run.write_study(study_journal(run))
        self._on_status(run_status(run))

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        pause = seconds
        while not self._done.wait(pause):
            started = time.thread_time()
            try:
                chore()
            except Exception as error:
                if not self._done.is_set():
                    self._pool.halt(error)
                return
            pause = max(seconds, (time.thread_time() - started) / _SHARE_FOR_UPDATES)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        chores = ((self._watch, 1), (self._update, 3), (self._retention.drop_spare_weights, 30))
        threads = [threading.Thread(target=self._repeat, args=chore, daemon=True) for chore in chores]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._done.set()
            threads[0].join(5)  # the one that uses Ray
        for thread in threads:
            thread.join()

    def finish(self) -> None:
        self._retention.drop_spare_weights()
        self._update()
