"""A preflight's trial, which proves between its two evaluations that a checkpoint can be loaded again."""

import numpy as np

from raysearch.errors import TrainingError
from raysearch.runs.records import TrialEnd
from raysearch.training.batches import Layout
from raysearch.training.evaluation import score, utterance_losses
from raysearch.training.runner import TrialRunner
from raysearch.training.saving import Report
from raysearch.training.state import State


class PreflightRunner(TrialRunner):
    def train(self, trial: int, after: int, report: Report) -> TrialEnd | None:
        if not after:
            if diverged := super().train(trial, 0, lambda checkpoint: report(checkpoint) and False):
                return diverged
            self._prove_reload(trial)
        return super().train(trial, max(after, 1), report)

    def _prove_reload(self, trial: int) -> None:
        """Load the model afresh, as after a lost node, and require the dev losses that were recorded."""
        session, run = self._session, self._run
        spec, last = run.spec_of(run.trial(trial)), run.checkpoints_of(trial)[-1]
        session.close()
        session.prepare(spec)
        session.engine.load(State.from_bytes(run.state(last.name)).as_evaluated())
        scores = score(session.engine, session.dev.examples, Layout.of(spec.train.batch_size, spec.resources))
        recorded = run.dev_predictions(last.name, ["loss"])["loss"].to_numpy()
        heard = session.dev.examples.windows.owners
        difference = np.abs(utterance_losses(session.dev.examples, scores) - recorded)[heard].max()
        if not difference <= (0.05 if spec.model.dtype == "bfloat16" else 1e-3):
            raise TrainingError(f"After a reload, the dev losses of {last.name} differ by up to {difference:.2g}.")
