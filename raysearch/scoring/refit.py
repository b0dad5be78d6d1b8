"""A checkpoint's adapter. With folds, that is its setting refitted on all of them when it is first needed."""

import contextlib

from raysearch.corpus.folds import REFIT
from raysearch.errors import TrainingError
from raysearch.progress import OnProgress, ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.heads import is_head
from raysearch.runs.lease import hold_lease
from raysearch.runs.records import Checkpoint
from raysearch.scoring.model_host import Scoring, model_host


def adapter_of(run: RunFolder, checkpoint: str, on_progress: OnProgress = ignore) -> dict[str, bytes]:
    if not run.has_folds or is_head(checkpoint):
        return run.adapter(checkpoint)
    wanted, refit = run.checkpoint(checkpoint), FoldRun(run, REFIT)
    if len(refit.checkpoints_of(wanted.trial)) < wanted.evaluation:
        run.restore_audio()
        with model_host(None, on_progress) as host, hold_lease(run.store):
            host.call(run.spec_of(run.trial(wanted.trial)), _refit, run.location, wanted)
    return refit.adapter(checkpoint)


def _refit(scoring: Scoring, location: str, wanted: Checkpoint) -> None:
    from raysearch.training.engine import TorchEngine
    from raysearch.training.inference import Scorer
    from raysearch.training.runner import TrialRunner
    from raysearch.training.session import Session

    def progress(task: str, done: int, total: int) -> None:
        scoring.on_progress(f"Refitting {wanted.name}" if task == "Training" else task, done, total)

    Scorer.release_model()
    refit = FoldRun(RunFolder(location), REFIT)
    with contextlib.closing(Session(refit.utterances, refit.info.labels, TorchEngine, scoring.on_progress)) as session:
        runner = TrialRunner(session, refit, progress)
        if diverged := runner.train(wanted.trial, 0, lambda made: made.evaluation < wanted.evaluation):
            raise TrainingError(f"The refit of {wanted.name} on all folds diverged. {diverged.cause}")
