"""Trials taken one evaluation at a time, in any order, on one loaded model."""

from collections.abc import Iterator

import numpy as np

from raysearch.data.batches import Layout
from raysearch.data.parallel import OnProgress, no_progress
from raysearch.errors import TrainingError
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, TrialEnd, checkpoint_name
from raysearch.training.evaluation import score, utterance_losses
from raysearch.training.fit import fit
from raysearch.training.session import Session
from raysearch.training.state import State
from raysearch.training.step import Diverged


class TrialRunner:
    def __init__(self, session: Session, run: RunFolder, on_progress: OnProgress = no_progress) -> None:
        self._session, self._run, self._on_progress = session, run, on_progress
        self._loop: Iterator[Checkpoint] = iter(())
        self._stands_at: tuple[int, int] | None = None

    def advance(self, trial: int, after: int) -> Checkpoint | TrialEnd:
        """The checkpoint that follows evaluation `after`. Asking twice trains once."""
        if recorded := self._run.checkpoints_of(trial)[after:]:
            return recorded[0]
        if after and self._run.info.kind == "preflight":
            self._prove_reload(trial, after)
        if self._stands_at != (trial, after):
            self._loop = fit(self._session, self._run, self._run.trial(trial), after, self._on_progress)
        self._stands_at = None
        try:
            checkpoint = next(self._loop)
        except Exception as error:
            self._session.close()
            if isinstance(error, Diverged):
                return TrialEnd(reason="diverged", cause=str(error))
            raise
        self._stands_at = (trial, checkpoint.evaluation)
        return checkpoint

    def _prove_reload(self, trial: int, evaluation: int) -> None:
        """Load the model afresh, as after a lost node, and require the dev losses that were recorded."""
        session, spec, name = (
            self._session,
            self._run.spec_of(self._run.trial(trial)),
            checkpoint_name(trial, evaluation),
        )
        self._stands_at, self._loop = None, iter(())
        session.close()
        session.prepare(spec)
        session.engine.load(State.from_bytes(self._run.state(name)))
        scores = score(session.engine, session.dev.examples, Layout.of(spec.train.batch_size, spec.resources))
        recorded = self._run.dev_predictions(name, ["loss"])["loss"].to_numpy()
        difference = np.abs(utterance_losses(session.dev.examples, scores) - recorded).max()
        if not difference <= (0.05 if spec.model.dtype == "bfloat16" else 1e-3):
            raise TrainingError(f"After a reload, the dev losses of {name} differ by up to {difference:.2g}.")
