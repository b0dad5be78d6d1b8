"""Trials, one after another, on one loaded model. Each goes on from whatever the run folder holds."""

import contextlib
import itertools

import numpy as np

from raysearch.errors import TrainingError
from raysearch.progress import OnProgress, ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, TrialEnd
from raysearch.training.batches import Layout
from raysearch.training.evaluation import score, utterance_losses
from raysearch.training.fit import fit
from raysearch.training.saving import Report, Saver, Stopped
from raysearch.training.schedule import Schedule
from raysearch.training.session import Session
from raysearch.training.state import State
from raysearch.training.step import Diverged
from raysearch.training.stretch_sharing import Sharing


class TrialRunner:
    def __init__(
        self, session: Session, run: RunFolder, on_progress: OnProgress = ignore, worker: str | None = None
    ) -> None:
        """A search's `worker` saves in a second thread. Without one, everything happens in the caller's."""
        self._session, self._run, self._on_progress, self._worker = session, run, on_progress, worker
        self._sharing = Sharing(run)

    def train(self, trial: int, after: int, report: Report) -> TrialEnd | None:
        """Rank 0 reports each checkpoint past evaluation `after`. Only a divergence is returned."""
        session, spec = self._session, self._run.spec_of(self._run.trial(trial))
        try:
            session.use(self._run.utterances)
            session.prepare(spec)
            schedule = Schedule(spec, len(session.train.examples))
            while self._catch_up(trial, schedule, after, report):
                after = self._fit(trial, schedule, report)
                if self._run.info.kind != "preflight":
                    break
                self._prove_reload(trial, schedule)
        except Stopped:
            pass
        except Diverged as error:
            session.close()
            return TrialEnd(reason="diverged", cause=str(error))
        return None

    def _catch_up(self, trial: int, schedule: Schedule, after: int, report: Report) -> bool:
        """Report what needs no training: it was recorded earlier, or is shared. Returns whether more is wanted."""
        engine, wanted = self._session.engine, False
        if engine.rank == 0:
            found = self._run.checkpoints_of(trial)[after:]
            wanted = all(map(report, itertools.chain(found, self._sharing.take_over(trial, schedule, self._worker))))
            wanted = wanted and not any(checkpoint.stop for checkpoint in self._run.checkpoints_of(trial))
        return bool(engine.total(np.array([float(wanted)]))[0])

    def _state(self, trial: int, schedule: Schedule, before: list[Checkpoint]) -> State:
        if content := self._run.progress(trial):
            state = State.from_bytes(content)
            if state.progress.step - len(state.progress.losses) == (before[-1].step if before else 0):
                return state
        if not before:
            return self._session.first_state(schedule.spec)
        return State.from_bytes(self._run.state(before[-1].shared_from or before[-1].name))

    def _fit(self, trial: int, schedule: Schedule, report: Report) -> int:
        """Returns the last evaluation made. A preflight makes one at a time."""
        session, before = self._session, self._run.checkpoints_of(trial)
        state = self._state(trial, schedule, before)
        saver = Saver(session, self._run, self._sharing, trial, report, background=self._worker is not None)
        with contextlib.closing(saver):
            snapshots = fit(session, schedule, trial, state, before, saver.before_step, self._on_progress)
            for snapshot in itertools.islice(snapshots, 1 if self._run.info.kind == "preflight" else None):
                saver.save(snapshot, self._worker)
            saver.wait()
        return snapshot.checkpoint.evaluation

    def _prove_reload(self, trial: int, schedule: Schedule) -> None:
        """Load the model afresh, as after a lost node, and require the dev losses that were recorded."""
        session, spec, last = self._session, schedule.spec, self._run.checkpoints_of(trial)[-1]
        if last.stop:
            return
        session.close()
        session.prepare(spec)
        session.engine.load(State.from_bytes(self._run.state(last.name)).as_evaluated())
        scores = score(session.engine, session.dev.examples, Layout.of(spec.train.batch_size, spec.resources))
        recorded = self._run.dev_predictions(last.name, ["loss"])["loss"].to_numpy()
        difference = np.abs(utterance_losses(session.dev.examples, scores) - recorded).max()
        if not difference <= (0.05 if spec.model.dtype == "bfloat16" else 1e-3):
            raise TrainingError(f"After a reload, the dev losses of {last.name} differ by up to {difference:.2g}.")
