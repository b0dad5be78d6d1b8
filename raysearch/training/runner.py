"""Trials taken one evaluation at a time, in any order, on one loaded model."""

from collections.abc import Iterator

from raysearch.data.parallel import OnProgress, no_progress
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, TrialEnd
from raysearch.training.fit import fit
from raysearch.training.session import Session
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
