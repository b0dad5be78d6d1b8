"""A checkpoint's adapter. With folds, that is its setting refitted on all of them when it is first needed."""

from raysearch.data.folds import REFIT
from raysearch.errors import TrainingError
from raysearch.progress import OnProgress, ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.lease import hold_lease
from raysearch.workflows.run_setup import require_train_extra


def adapter_of(run: RunFolder, checkpoint: str, on_progress: OnProgress = ignore) -> dict[str, bytes]:
    if not run.has_folds:
        return run.adapter(checkpoint)
    wanted, refit = run.checkpoint(checkpoint), FoldRun(run, REFIT)
    if len(refit.checkpoints_of(wanted.trial)) < wanted.evaluation:
        require_train_extra()
        from raysearch.training.engine import TorchEngine
        from raysearch.training.inference import Scorer
        from raysearch.training.runner import TrialRunner
        from raysearch.training.session import Session

        def progress(task: str, done: int, total: int) -> None:
            on_progress(f"Refitting {checkpoint}" if task == "Training" else task, done, total)

        Scorer.release_model()
        with hold_lease(run.store):
            runner = TrialRunner(Session(refit.utterances, run.info.labels, TorchEngine, on_progress), refit, progress)
            if diverged := runner.train(wanted.trial, 0, lambda made: made.evaluation < wanted.evaluation):
                raise TrainingError(f"The refit of {checkpoint} on all folds diverged. {diverged.cause}")
    return refit.adapter(checkpoint)
