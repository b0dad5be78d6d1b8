"""Checkpoints written while training goes on. All ranks call each method together, and rank 0 writes."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from raysearch.model.adapter import adapter_files
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint
from raysearch.training.engine import copy_out
from raysearch.training.evaluation import predictions_table
from raysearch.training.fit import Snapshot
from raysearch.training.interval_sharing import Sharing
from raysearch.training.session import Session
from raysearch.training.state import State
from raysearch.training.trainer_state import TrainerState

# It is called once a checkpoint is in the run folder, and returns whether the trial should go on.
Report = Callable[[Checkpoint], bool]


class Stopped(Exception):
    """The trial is no longer wanted. Raised on every rank at once, between two steps."""


class Saver:
    """Saves one trial's checkpoints and its progress between them. At most one write is under way at a time."""

    def __init__(
        self, session: Session, run: RunFolder, sharing: Sharing, trial: int, report: Report, background: bool
    ) -> None:
        self._session = session
        self._run = run
        self._sharing = sharing
        self._trial = trial
        self._report = report
        self._thread = ThreadPoolExecutor(1) if background else None
        self._last_write: Future[bool] | None = None  # its result says whether the trial goes on
        self._seconds_between_saves = 60 * run.info.spec.resources.checkpoint_minutes
        self._saved_at = time.monotonic()

    def _broadcast(self, *flags: bool) -> np.ndarray:
        """Return rank 0's flags on every rank."""
        engine = self._session.engine
        values = np.array(flags, dtype=float) if engine.rank == 0 else np.zeros(len(flags))
        return engine.total(values)

    def _write(self, work: Callable[[], bool]) -> None:
        self._saved_at = time.monotonic()
        if self._session.engine.rank != 0:
            return
        if self._thread:
            self._last_write = self._thread.submit(work)
        else:
            self._last_write = Future()
            self._last_write.set_result(work())

    def wait(self) -> None:
        """Wait until the last write is done and reported. Raises `Stopped` if the report ended the trial."""
        is_stopped = self._last_write is not None and not self._last_write.result()
        if self._broadcast(is_stopped)[0]:
            raise Stopped

    def before_step(self, trainer: TrainerState, current_state: Callable[[], State]) -> None:
        """Raise `Stopped` if the trial is no longer wanted, and save the state now and then in a long interval."""
        is_stopped = self._last_write is not None and self._last_write.done() and not self._last_write.result()
        is_due = bool(trainer.losses) and time.monotonic() - self._saved_at > self._seconds_between_saves
        must_stop, must_save = self._broadcast(is_stopped, is_due)
        if must_stop:
            raise Stopped
        if must_save:
            self.wait()
            state = current_state()

            def work() -> bool:
                self._run.write_progress(self._trial, state.to_bytes())
                return True

            self._write(work)

    def save(self, snapshot: Snapshot, worker: str | None) -> None:
        """Write a snapshot into the run folder as a checkpoint, and report it."""
        self.wait()  # so that no checkpoint follows the one at which a trial was stopped
        session = self._session
        state = snapshot.state
        backbone = session.backbone
        dev = session.dev.examples
        fold = session.fold
        statistics = {name: copy_out(value) for name, value in session.engine.network.statistics().items()}

        def work() -> bool:
            checkpoint = snapshot.checkpoint.model_copy(update={"worker": worker})
            is_shared = self._sharing.is_starting_point([*self._run.checkpoints_of(self._trial), checkpoint])
            # A fold's trial keeps no adapter, since it is the refit's adapter that is exported.
            adapter = {} if fold else adapter_files(backbone, state.as_evaluated().weights | statistics)
            dev_predictions = predictions_table(dev, snapshot.scores)
            # The optimiser's state is needed only if this trial or another may go on from here.
            state_bytes = state.to_bytes() if is_shared or not checkpoint.stop else None
            fold_predictions = None
            if fold and snapshot.fold_scores is not None:
                fold_predictions = predictions_table(fold, snapshot.fold_scores)
            self._run.add_checkpoint(checkpoint, adapter, dev_predictions, state_bytes, is_shared, fold_predictions)
            return self._report(checkpoint)

        self._write(work)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
