"""`train`: one trial in this process, with neither Ray nor DeepSpeed."""

import contextlib
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides, override
from raysearch.config.settings import Role, role_of
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.corpus.folds import SCORED
from raysearch.errors import TrainingError, UserError
from raysearch.launch.inputs import SpecSource, spec_from
from raysearch.launch.run_setup import library_versions, run_folder_at, started_run
from raysearch.optional_dependencies import require_train_extra
from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results.status import run_status
from raysearch.runs import upgrade
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import folds_of
from raysearch.runs.lease import hold_lease
from raysearch.runs.pins import pinned
from raysearch.runs.records import FIRST_PROBE, Checkpoint, Trial, TrialEnd


def train(
    spec: SpecSource,
    out: str | Path,
    overrides: Overrides = (),
    *,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_checkpoint: OnResult = ignore,
) -> dict[str, Any]:
    """Train the one trial that a spec describes, in this process. The spec's `space` plays no part.

    Args:
        spec: A YAML file, the name of a shipped spec, or a dictionary.
        out: The run folder. The same call resumes it.
        overrides: Changes to the spec, as `KEY=VALUE` strings or a mapping of dotted keys to values.
        say: Called with each note or warning for the user.
        on_progress: Called with a task's name, the count done and the total.
        on_checkpoint: Called with each new checkpoint's record.

    Returns:
        What `status` returns, with each checkpoint's record in `evaluations`.

    Raises:
        UserError: The spec or its corpus cannot be used, or `out` holds another run.
        TrainingError: The trial diverged.
    """
    loaded = spec_from(spec, overrides)
    require_train_extra()
    with started_run(out, loaded, "train", say, on_progress) as run:
        _fit_here(run, on_progress, on_checkpoint)
    return _result(run)


def replay(
    source: str | Path,
    trial: int,
    out: str | Path,
    overrides: Overrides = (),
    *,
    fold: int | None = None,
    trust_code: bool = False,
    say: Say = ignore,
    on_progress: OnProgress = ignore,
    on_checkpoint: OnResult = ignore,
) -> dict[str, Any]:
    """Train one trial of a run again in this process, with its data, batches, dropout masks and thread count.

    Args:
        source: The run that has the trial.
        trial: The trial's number.
        out: A run folder for the replay. The same call resumes it.
        overrides: Changes to the trial's spec. They may not change `data`.
        fold: Which fold to repeat, counted from 1, if the run has folds.
        trust_code: Whether to import the user's own code that a stored run or export names.
        say: Called with each note or warning for the user.
        on_progress: Called with a task's name, the count done and the total.
        on_checkpoint: Called with each new checkpoint's record.

    Returns:
        What `train` returns, with `replay`: how many checkpoints were `compared` with the original's, and the
            `largest_difference` in W-F1 or AVG gap.

    Raises:
        UserError: The run lacks the trial, `fold` does not suit it, an override changes `data`, or `out` holds
            another run.
        TrainingError: The trial diverged.
    """
    source_run = RunFolder.open_to_work(source, trust_code)
    source_run.restore_audio()
    is_probe = trial >= FIRST_PROBE
    original = _run_with_trial(source_run, fold, is_probe)
    recorded = original.spec_of(original.trial(trial))
    spec = override(recorded, overrides)
    if spec.data != recorded.data:
        raise UserError("A replay uses its run's own data, so --set cannot change `data`.")
    require_train_extra()
    import torch

    from raysearch.model.sources.staging import pin_models

    run = run_folder_at(out)
    if not run.exists():
        run.require_unused()
    elif run.info.kind != "train" or run.info.spec != spec:
        raise UserError(f"{run.location} already holds another run. Choose another --out.")
    # A model that --set names is pinned now. The others keep the run's weights.
    known_pins = run.info.models if run.exists() else source_run.info.models
    models = pin_models(pinned(spec, known_pins), source_run.info.labels, searched=False)
    threads = torch.get_num_threads()
    with hold_lease(run.store):
        changes = {
            "kind": "train",
            "spec": spec,
            "versions": library_versions(),
            "created": time.time(),
            "models": models,
            "replay_of": source_run.info.replay_of or source_run.location,
        }
        utterances = None  # all of the source run's
        if fold is not None:
            utterances = [replace(utterance, fold=0) for utterance in original.utterances if utterance.split != SCORED]
        run.create_like(source_run, source_run.info.model_copy(update=changes), utterances)
        say(f"Run folder: {run.location}")
        torch.set_num_threads(spec.resources.cpus_per_worker)
        try:
            source_probes = source_run.probes.checkpoints()
            by_folds = not source_probes or source_probes[0].judged_on == "folds"
            probe_from = None if is_probe else _stored_starting_probe(original, trial, spec, say)
            _fit_here(run, on_progress, on_checkpoint, by_folds, probe_from)
        finally:
            torch.set_num_threads(threads)
    comparison = _compare_with_original(run, original, trial)
    return _result(run) | {"replay": comparison}


def _run_with_trial(run: RunFolder, fold: int | None, is_probe: bool) -> RunFolder:
    """Return the run that holds the trial to replay: one of the folds of `run`, or `run` itself."""
    if is_probe:
        if fold is not None:
            raise UserError("A probe is fitted on all of its folds at once, so its replay takes no --fold.")
        return run
    folds = folds_of(run)
    if not folds:
        if fold is not None:
            raise UserError(f"--fold is for a run with data.folds, and {run.location} has none.")
        return run
    if fold is None or not 1 <= fold <= len(folds):
        raise UserError(f"{run.location} has folds. Say which to repeat, with --fold from 1 to {len(folds)}.")
    return folds[fold - 1]


def _compare_with_original(run: RunFolder, original: RunFolder, trial: int) -> dict[str, Any]:
    """Return how far the replay's dev figures are from those of the trial that it repeats."""
    replayed = [*run.checkpoints(), *run.probes.checkpoints()]
    differences = []
    for before, after in zip(original.checkpoints_of(trial), replayed, strict=False):
        wf1_difference = abs(before.wf1 - after.wf1)
        gap_difference = abs((before.avg_gap or 0) - (after.avg_gap or 0))
        differences.append(max(wf1_difference, gap_difference))
    return {"trial": trial, "compared": len(differences), "largest_difference": max(differences, default=None)}


def _stored_starting_probe(run: RunFolder, trial: int, spec: Spec, say: Say) -> dict[str, bytes] | None:
    """Return an adapter with the frozen probe that the trial started from, if a replay cannot fit that probe again."""
    recorded = run.spec_of(run.trial(trial))
    if not (recorded.model.starts_from_head and upgrade.used_old_probe_optimiser(run.info.reader)):
        return None
    if spec.model_dump(include={"model", "objective"}) != recorded.model_dump(include={"model", "objective"}):
        return None
    for checkpoint in run.checkpoints_of(trial):
        if run.has_adapter(checkpoint.name):
            return run.adapter(checkpoint.name)
    say("Note: this trial's weights were not kept, so its starting probe is fitted anew, and its figures will differ.")
    return None


def _fit_here(
    run: RunFolder,
    on_progress: OnProgress,
    on_checkpoint: OnResult,
    by_folds: bool = True,
    probe_from: dict[str, bytes] | None = None,
) -> None:
    """Fit the run's one probe or trial in this process.

    `by_folds` says whether a probe is judged out of fold. `probe_from` has the frozen probe that a trial starts
    from.
    """
    if run.info.spec.model.backbone == "probe":
        _fit_probe(run, by_folds, on_progress, on_checkpoint)
    else:
        _fine_tune(run, on_progress, on_checkpoint, probe_from)


def _objective_of(spec: Spec) -> Settings:
    return {key: value for key, value in spec.effective().items() if key.startswith("objective.")}


def _fit_probe(run: RunFolder, by_folds: bool, on_progress: OnProgress, on_checkpoint: OnResult) -> None:
    from raysearch.probes.runner import ProbeRunner
    from raysearch.training.probe_inputs import inputs_of_probes

    if run.probes.records():
        return
    with contextlib.closing(ProbeRunner(run, inputs_of_probes(run, on_progress), by_folds, on_progress)) as runner:
        runner.fit([_objective_of(run.info.spec)])
        runner.keep_weights(run.probes.checkpoints())
    for checkpoint in run.probes.checkpoints():
        on_checkpoint(checkpoint.as_json())


def _fine_tune(
    run: RunFolder, on_progress: OnProgress, on_checkpoint: OnResult, probe_from: dict[str, bytes] | None
) -> None:
    from raysearch.training.engine import TorchEngine
    from raysearch.training.runner import TrialRunner
    from raysearch.training.session import Session

    if run.trials() and not run.unfinished_trials():
        return
    spec = run.info.spec
    role: Role | None = "erm" if role_of(spec, {}) == "erm" else None
    run.add_trial(Trial(number=0, settings=_objective_of(spec), resources=spec.resources, role=role))
    session = Session(run.utterances, run.info.labels, TorchEngine, on_progress)
    runner = TrialRunner(session, run, on_progress, probe_from=probe_from)

    def report(checkpoint: Checkpoint) -> bool:
        run.write_index()
        on_checkpoint(checkpoint.as_json())
        return True

    diverged = runner.train(0, len(run.checkpoints_of(0)), report)
    run.end_trial(0, diverged or TrialEnd(reason=run.checkpoints_of(0)[-1].stop or "epochs"))


def _result(run: RunFolder) -> dict[str, Any]:
    """Return the run's status and checkpoints, or raise a TrainingError if its trial diverged."""
    checkpoints = [*run.checkpoints(), *run.probes.checkpoints()]
    if run.probes.records() and not checkpoints:
        raise TrainingError("The probe has diverged. Lower lambda, or raise model.probe.decay.")
    for end in run.trial_ends().values():
        if end.cause:
            raise TrainingError(end.cause)
    return run_status(run).as_json() | {"evaluations": [checkpoint.as_json() for checkpoint in checkpoints]}
