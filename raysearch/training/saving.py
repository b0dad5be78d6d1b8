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

Report = Callable[[Checkpoint], bool]  # called once a checkpoint is in the run folder; whether the trial goes on


class Stopped(Exception):
    """The trial is no longer wanted. Raised on every rank at once, between two steps."""


class Saver:
    def __init__(
        self, session: Session, run: RunFolder, sharing: Sharing, trial: int, report: Report, background: bool
    ) -> None:
        self._session, self._run, self._sharing, self._trial, self._report = session, run, sharing, trial, report
        self._thread = ThreadPoolExecutor(1) if background else None
        self._goes_on: Future[bool] | None = None
        self._interval, self._saved = 60 * run.info.spec.resources.checkpoint_minutes, time.monotonic()

    def _agreed(self, *flags: bool) -> np.ndarray:
        """Rank 0's."""
        engine = self._session.engine
        return engine.total(np.array(flags, dtype=float) * (engine.rank == 0))

    def _write(self, work: Callable[[], bool]) -> None:
        self._saved = time.monotonic()
        if self._session.engine.rank != 0:
            return
        if self._thread:
            self._goes_on = self._thread.submit(work)
        else:
            self._goes_on = Future()
            self._goes_on.set_result(work())

    def wait(self) -> None:
        """Until the last write is done and reported."""
        if self._agreed(self._goes_on is not None and not self._goes_on.result())[0]:
            raise Stopped

    def before_step(self, position: TrainerState, current_state: Callable[[], State]) -> None:
        """Notice a stop, and in a long stretch save the state on the way."""
        refused = self._goes_on is not None and self._goes_on.done() and not self._goes_on.result()
        stop, due = self._agreed(refused, bool(position.losses) and time.monotonic() - self._saved > self._interval)
        if stop:
            raise Stopped
        if due:
            self.wait()
            state = current_state()

            def work() -> bool:
                self._run.write_progress(self._trial, state.to_bytes())
                return True

            self._write(work)

    def save(self, snapshot: Snapshot, worker: str | None) -> None:
        self.wait()  # so that no checkpoint follows the one at which a trial was stopped
        session, state = self._session, snapshot.state
        backbone, examples, fold = session.backbone, session.dev.examples, session.fold
        statistics = {name: copy_out(value) for name, value in session.engine.network.statistics().items()}

        def work() -> bool:
            checkpoint = snapshot.checkpoint.model_copy(update={"worker": worker})
            shared = self._sharing.is_starting_point([*self._run.checkpoints_of(self._trial), checkpoint])
            self._run.add_checkpoint(
                checkpoint,
                {} if fold else adapter_files(backbone, state.as_evaluated().weights | statistics),  # the refit's ships
                predictions_table(examples, snapshot.scores),
                state.to_bytes() if shared or not checkpoint.stop else None,
                shared,
                predictions_table(fold, snapshot.fold_scores) if fold and snapshot.fold_scores is not None else None,
            )
            return self._report(checkpoint)

        self._write(work)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
