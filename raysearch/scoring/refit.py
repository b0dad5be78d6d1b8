"""Refitting: the training that gives weights to a checkpoint that has none yet.

A search keeps the weights of only some probes. A run with folds judges a setting out of fold, and so has no model
that was trained on all the folds. In both cases the setting is trained again when its weights are first needed.
"""

import contextlib

from raysearch.corpus.folds import REFIT
from raysearch.errors import TrainingError
from raysearch.progress import OnProgress
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.lease import hold_lease
from raysearch.runs.records import Checkpoint, names_a_probe
from raysearch.scoring.model_host import Scoring, model_host


def needs_refit(run: RunFolder, checkpoint: str) -> bool:
    """Return whether the checkpoint has to be trained before it can be used."""
    if names_a_probe(checkpoint):
        return not run.has_adapter(checkpoint) and run.checkpoint(checkpoint).stored_name is None
    if not run.has_folds:
        return False
    wanted = run.checkpoint(checkpoint)
    return len(FoldRun(run, REFIT).checkpoints_of(wanted.trial)) < wanted.evaluation


def stored_adapter(run: RunFolder, checkpoint: str) -> dict[str, bytes]:
    """Read the adapter of a checkpoint that needs no refit. This never trains."""
    if run.has_folds and not names_a_probe(checkpoint):
        return FoldRun(run, REFIT).adapter(checkpoint)
    return run.adapter(checkpoint)


def refit(run: RunFolder, checkpoint: str, on_progress: OnProgress) -> dict[str, bytes]:
    """Train the checkpoint's setting again, store its adapter in the run, and return the adapter.

    Raises:
        UserError: The run's audio cannot be read.
        TrainingError: The training diverged.
    """
    wanted = run.checkpoint(checkpoint)
    run.restore_audio()
    if names_a_probe(checkpoint):
        with model_host(None, on_progress) as host:
            adapter = host.call(run.probe_spec, _refit_probe, run.location, wanted)
        with contextlib.suppress(OSError):  # the run may be read-only, and the probe can be refitted again
            run.add_probe_weights(checkpoint, adapter)
        return adapter
    with model_host(None, on_progress) as host, hold_lease(run.store):
        host.call(run.spec_of(run.trial(wanted.trial)), _refit_on_all_folds, run.location, wanted)
    return stored_adapter(run, checkpoint)


def _refit_probe(scoring: Scoring, location: str, wanted: Checkpoint) -> dict[str, bytes]:
    """Fit a probe again and return its adapter. This runs in the process that has the model."""
    from raysearch.probes.runner import ProbeRunner
    from raysearch.training.probe_inputs import inputs_of_probes

    run = RunFolder(location)
    inputs = inputs_of_probes(run, scoring.on_progress)
    with contextlib.closing(ProbeRunner(run, inputs, wanted.judged_on == "folds", scoring.on_progress)) as runner:
        return runner.refit(wanted)


def _refit_on_all_folds(scoring: Scoring, location: str, wanted: Checkpoint) -> None:
    """Train a trial on all folds, as far as the wanted checkpoint. This runs in the process that has the model."""
    from raysearch.training.engine import TorchEngine
    from raysearch.training.inference import Scorer
    from raysearch.training.runner import TrialRunner
    from raysearch.training.session import Session

    def progress(task: str, done: int, total: int) -> None:
        scoring.on_progress(f"Refitting {wanted.name}" if task == "Training" else task, done, total)

    Scorer.release_model()
    run = FoldRun(RunFolder(location), REFIT)
    with contextlib.closing(Session(run.utterances, run.info.labels, TorchEngine, scoring.on_progress)) as session:
        runner = TrialRunner(session, run, progress)
        diverged = runner.train(wanted.trial, 0, lambda latest: latest.evaluation < wanted.evaluation)
        if diverged:
            raise TrainingError(f"The refit of {wanted.name} on all folds diverged. {diverged.cause}")
