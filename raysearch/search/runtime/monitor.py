"""Watches the cluster, the clock and the run folder, in threads of its own, so that Tune's loop never waits."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import ray

from raysearch.errors import TrainingError
from raysearch.progress import OnProgress, OnResult, Say
from raysearch.results.results import Results
from raysearch.results.status import run_status
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import folds_of
from raysearch.search.exports.exporter import Exporter
from raysearch.search.policy.retention import Retention
from raysearch.search.runtime.capacity import ask_for, slots_now, wanted_capacity
from raysearch.search.runtime.connection import live_node_ids
from raysearch.search.runtime.worker_group import Job

_SHARE_FOR_UPDATES = 0.02  # of one core, for each thread; they take longer as the run grows


class Monitor:
    """Keeps `slots`, the number of trials that fit at once, up to date, and halts the search when it must end."""

    def __init__(
        self,
        run: RunFolder,
        job: Job,
        exporter: Exporter,
        log: Path,
        say: Say,
        on_progress: OnProgress,
        on_status: OnResult,
    ) -> None:
        self._run = run
        self._job = job
        self._exporter = exporter
        self._log = log
        self._say = say
        self._on_progress = on_progress
        self._on_status = on_status
        self._unfit: set[str] = set()  # the nodes that the user has been told of
        self._counting = threading.Lock()
        self._began = time.monotonic() - run.seconds_spent()
        self._retention = Retention(run)
        self._exported_counts = (-1, -1)  # of results and of ended trials, at the last export
        self._done = threading.Event()
        self._asked: list[dict[str, float]] = []
        self._open_trials = run.plan.budget - len(run.trial_ends())
        self._folds = len(folds_of(run))
        self.slots = slots_now(job.resources) or 1  # if all nodes are lost, one trial waits for others
        self._awaits_first_answer = run.lacks_probes() and not run.probes.records()
        self.halted = False
        self.fault: Exception | None = None

    def halt(self, fault: Exception | None = None) -> None:
        """End the search. Running trials stay unfinished, and go on when it resumes. `running` raises `fault`."""
        if not self.halted:
            self.halted = True
            self.fault = fault
            self._job.mailboxes.close.remote()

    def wait_for_capacity(self) -> None:
        while not slots_now(self._job.resources) and not self.halted:
            time.sleep(1)

    def _ask_for(self, bundles: list[dict[str, float]]) -> None:
        if bundles != self._asked:
            self._asked = bundles
            ask_for(bundles)

    def count_slots(self) -> None:
        """Update `slots`. Halt the search if only nodes that cannot work have capacity for a trial."""
        with self._counting:
            unfit = self._job.unfit_nodes()
            resources = self._job.resources
            slots = slots_now(resources, unfit)
            new_faults = [unfit[node] for node in unfit if node not in self._unfit]
            self.slots = slots or 1
            self._unfit = set(unfit)
            if unfit and not slots and slots_now(resources):
                causes = "".join(f"{unfit[node]}\n" for node in sorted(live_node_ids() & unfit.keys()))
                resume = "What was finished is kept. Put that right, and the same command goes on from there."
                self.halt(TrainingError(f"The search has stopped: no node is left for a trial.\n{causes}{resume}"))
                return
            for fault in new_faults:
                self._say(f"Warning: {fault}\nIt gets no more workers in this search, and its trial goes elsewhere.")

    def _watch(self) -> None:
        """Follow the cluster's size, pass on the workers' progress, and enforce `search.max_hours`."""
        self.count_slots()
        tune_trials = max(self._open_trials, 1) * max(self._folds, 1)
        self._ask_for(wanted_capacity(self._job.resources, tune_trials, self._unfit))
        for activity in ray.get(self._job.mailboxes.activities.remote()):
            if activity[0] != "Evaluating":
                self._on_progress(*activity)
        hours = self._run.info.spec.search.max_hours
        if hours and time.monotonic() - self._began > 3600 * hours:
            self.halt()

    def _update(self) -> None:
        """Store the time spent and the log. If there are new results, export them and report the status."""
        run = self._run
        run.write_seconds_spent(time.monotonic() - self._began)
        run.derived.upload_log(self._log)
        result_count = len(run.checkpoints()) + len(run.probes.records())
        ended_count = len(run.trial_ends())
        if self._awaits_first_answer and run.probes.checkpoints():
            self._awaits_first_answer = False
            self._say(Results(run).first_answer)
        self._open_trials = run.plan.budget - ended_count
        counts = (result_count, ended_count)
        if counts != self._exported_counts or self._done.is_set():
            self._exported_counts = counts
            self._exporter.refresh()
            self._on_status(run_status(run).as_json())

    def _repeat(self, chore: Callable[[], None], seconds: float) -> None:
        """Repeat a chore until the search ends, with pauses of at least `seconds`. An error halts the search."""
        pause = seconds
        while not self._done.wait(pause):
            started = time.thread_time()
            try:
                chore()
            except Exception as error:
                if not self._done.is_set():
                    self.halt(error)
                return
            pause = max(seconds, (time.thread_time() - started) / _SHARE_FOR_UPDATES)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Run the monitor's threads during the block. Afterwards, raise the fault that halted the search, if any."""
        chores = ((self._watch, 1), (self._update, 3), (self._retention.drop_spare_weights, 30))
        threads = [threading.Thread(target=self._repeat, args=chore, daemon=True) for chore in chores]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._done.set()
            self.halt()
            threads[0].join(5)  # a thread that is still inside Ray at its shutdown would end the process
            self._ask_for([])
        for thread in threads:
            thread.join()
        if self.fault:
            raise self.fault
        self._retention.drop_spare_weights()
        self._update()
