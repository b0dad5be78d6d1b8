"""A checkpoint's adapter. For a probe, and with folds, that is its setting refitted when it is first needed."""

import contextlib

from raysearch.corpus.folds import REFIT
from raysearch.errors import TrainingError
from raysearch.progress import OnProgress, ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.lease import hold_lease
from raysearch.runs.records import Checkpoint, names_a_probe
from raysearch.scoring.model_host import Scoring, model_host


def adapter_of(run: RunFolder, checkpoint: str, on_progress: OnProgress = ignore) -> dict[str, bytes]:
    if names_a_probe(checkpoint) and not run.has_adapter(checkpoint) and run.checkpoint(checkpoint).stored_name is None:
        run.restore_audio()
        with model_host(None, on_progress) as host:
            adapter = host.call(run.probe_spec, _refit_probe, run.location, run.checkpoint(checkpoint))
        with contextlib.suppress(OSError):  # the run may be read-only, and the probe can be refitted again
            run.add_probe_weights(checkpoint, adapter)
        return adapter
    if not run.has_folds or names_a_probe(checkpoint):
        return run.adapter(checkpoint)
    wanted, refit = run.checkpoint(checkpoint), FoldRun(run, REFIT)
    if len(refit.checkpoints_of(wanted.trial)) < wanted.evaluation:
        run.restore_audio()
        with model_host(None, on_progress) as host, hold_lease(run.store):
            host.call(run.spec_of(run.trial(wanted.trial)), _refit, run.location, wanted)
    return refit.adapter(checkpoint)


def _refit_probe(scoring: Scoring, location: str, wanted: Checkpoint) -> dict[str, bytes]:
    from raysearch.probes.runner import probe_runner
    from raysearch.training.probe_features import features_for_probes

    run = RunFolder(location)
    cache = features_for_probes(run, scoring.on_progress)
    with probe_runner(run, cache, wanted.judged_on == "folds", scoring.on_progress) as runner:
        return runner.refit([wanted])[wanted.name]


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
