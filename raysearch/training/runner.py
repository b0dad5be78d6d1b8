"""Trains trials one after another on one loaded model. Each trial goes on from whatever the run folder holds."""

import contextlib
import itertools
import logging
from collections.abc import Mapping

import numpy as np
import torch

from raysearch.config.spec import Spec
from raysearch.errors import TrainingError
from raysearch.progress import OnProgress, ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, TrialEnd
from raysearch.training.batches import Layout
from raysearch.training.evaluation import score, utterance_losses
from raysearch.training.fit import fit
from raysearch.training.interval_sharing import Sharing
from raysearch.training.saving import Report, Saver, Stopped
from raysearch.training.schedule import Schedule
from raysearch.training.session import Session
from raysearch.training.state import State
from raysearch.training.step import Diverged
from raysearch.training.step_memory import MEMORY_SHARES


class TrialRunner:
    def __init__(
        self,
        session: Session,
        run: RunFolder,
        on_progress: OnProgress = ignore,
        worker: str | None = None,
        probe_from: Mapping[str, bytes] | None = None,
    ) -> None:
        """In a search, `worker` names this worker, and checkpoints are saved in a background thread.

        Without a `worker`, everything happens in the caller's thread. `probe_from` is an adapter whose frozen probe
        the trials start from, in place of one that is fitted now.
        """
        self._session = session
        self._run = run
        self._on_progress = on_progress
        self._worker = worker
        self._probe_from = probe_from
        self._sharing = Sharing(run)

    def train(self, trial: int, after: int, report: Report) -> TrialEnd | None:
        """Train a trial until it ends, or until `report` returns False.

        Rank 0 calls `report` with each checkpoint past the evaluation `after`. Returns a `TrialEnd` if the trial
        diverged, and otherwise None.
        """
        session = self._session
        spec = self._run.spec_of(self._run.trial(trial))
        try:
            self._prepare(spec)
            schedule = Schedule(spec, len(session.train.examples))
            if self._catch_up(trial, schedule, after, report):
                while not self._fits_in_memory(trial, schedule, report):
                    session.close()
                    self._prepare(spec)
        except Stopped:
            pass
        except Diverged as error:
            session.close()
            return TrialEnd(reason="diverged", cause=str(error))
        return None

    def _prepare(self, spec: Spec) -> None:
        self._session.use(self._run.utterances)
        self._session.prepare(spec)
        if self._probe_from:
            self._session.keep_frozen_probe(self._probe_from)

    def _fits_in_memory(self, trial: int, schedule: Schedule, report: Report) -> bool:
        """Train the trial from its last save. Return False if memory ran out, and its steps can plan for less."""
        session = self._session
        try:
            self._fit(trial, schedule, report)
        except torch.OutOfMemoryError:
            if session.engine.world_size > 1 or session.times_out_of_memory + 1 >= len(MEMORY_SHARES):
                raise
            session.times_out_of_memory += 1
            logging.getLogger(__name__).warning(
                "Memory ran out. The trial goes on from its last save, in smaller steps."
            )
            return False
        return True

    def _catch_up(self, trial: int, schedule: Schedule, after: int, report: Report) -> bool:
        """Report the checkpoints that were recorded earlier or can be shared, and return whether training is needed."""
        engine = self._session.engine
        goes_on = False
        if engine.rank == 0:
            recorded = self._run.checkpoints_of(trial)[after:]
            shared = self._sharing.take_over(trial, schedule, self._worker)
            goes_on = all(report(checkpoint) for checkpoint in itertools.chain(recorded, shared))
            if goes_on:
                goes_on = not any(checkpoint.stop for checkpoint in self._run.checkpoints_of(trial))
        return bool(engine.total(np.array([float(goes_on)]))[0])  # every rank gets the answer of rank 0

    def _state(self, trial: int, schedule: Schedule, before: list[Checkpoint]) -> State:
        """Return the state saved within the current interval, or else the last checkpoint's, or else a new one."""
        if content := self._run.progress(trial):
            state = State.from_bytes(content)
            interval_start = state.progress.step - len(state.progress.losses)
            last_evaluated_step = before[-1].step if before else 0
            if interval_start == last_evaluated_step:
                return state
        if not before:
            return self._session.first_state(schedule.spec)
        return State.from_bytes(self._run.state(before[-1].shared_from or before[-1].name))

    def _fit(self, trial: int, schedule: Schedule, report: Report) -> None:
        session = self._session
        before = self._run.checkpoints_of(trial)
        state = self._state(trial, schedule, before)
        if before and session.backbone.starts_from_head and self._run.has_adapter(before[-1].name):
            session.keep_frozen_probe(self._run.adapter(before[-1].name))
        saver = Saver(session, self._run, self._sharing, trial, report, background=self._worker is not None)
        with contextlib.closing(saver):
            try:
                for snapshot in fit(session, schedule, trial, state, before, saver.before_step, self._on_progress):
                    saver.save(snapshot, self._worker)
            except torch.OutOfMemoryError:
                if session.engine.world_size == 1:
                    saver.wait()  # a trial that its last report has stopped must not go on
                raise
            saver.wait()


class PreflightRunner(TrialRunner):
    """Trains a preflight's trial, and checks between its two evaluations that a checkpoint can be loaded again."""

    def train(self, trial: int, after: int, report: Report) -> TrialEnd | None:
        def report_and_stop(checkpoint: Checkpoint) -> bool:
            report(checkpoint)
            return False

        if not after:
            if diverged := super().train(trial, 0, report_and_stop):
                return diverged
            self._prove_reload(trial)
        return super().train(trial, max(after, 1), report)

    def _prove_reload(self, trial: int) -> None:
        """Load the model afresh, as after a lost node, and require the dev losses that were recorded."""
        session = self._session
        run = self._run
        spec = run.spec_of(run.trial(trial))
        last = run.checkpoints_of(trial)[-1]
        session.close()
        session.prepare(spec)
        session.engine.load(State.from_bytes(run.state(last.name)).as_evaluated())
        scores = score(session.engine, session.dev.examples, Layout.of(spec.train.batch_size, spec.resources))
        recorded = run.dev_predictions(last.name, ["loss"])["loss"].to_numpy()
        with_speech = session.dev.examples.windows.owners
        difference = np.abs(utterance_losses(session.dev.examples, scores) - recorded)[with_speech].max()
        tolerance = 0.05 if spec.model.dtype == "bfloat16" else 1e-3
        if not difference <= tolerance:  # a NaN fails too
            raise TrainingError(f"After a reload, the dev losses of {last.name} differ by up to {difference:.2g}.")
