"""`train`: one trial in this process, with neither Ray nor DeepSpeed."""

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
    """Run or resume the trial that a spec describes; its `space` plays no part."""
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
    """Train one trial of a run again, with its data, batches, dropout masks and thread count."""
    whole = original = RunFolder.open_to_work(source, trust_code)
    whole.restore_audio()
    is_probe = trial >= FIRST_PROBE
    if is_probe and fold is not None:
        raise UserError("A probe is fitted on all of its folds at once, so its replay takes no --fold.")
    if folds := [] if is_probe else folds_of(whole):
        if fold is None or not 1 <= fold <= len(folds):
            raise UserError(f"{whole.location} has folds. Say which to repeat, with --fold from 1 to {len(folds)}.")
        original = folds[fold - 1]
    elif fold is not None:
        raise UserError(f"--fold is for a run with data.folds, and {whole.location} has none.")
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
    known = (run if run.exists() else whole).info.models
    models = pin_models(pinned(spec, known), whole.info.labels, searched=False)
    threads = torch.get_num_threads()
    with hold_lease(run.store):
        changes = {"kind": "train", "spec": spec, "versions": library_versions(), "created": time.time()}
        changes["models"] = models
        changes["replay_of"] = whole.info.replay_of or whole.location
        trained = [replace(u, fold=0) for u in original.utterances if u.split != SCORED] if folds else None
        run.create_like(whole, whole.info.model_copy(update=changes), trained)
        say(f"Run folder: {run.location}")
        torch.set_num_threads(spec.resources.cpus_per_worker)
        try:
            by_folds = all(probe.judged_on == "folds" for probe in whole.probes.checkpoints()[:1])
            probe_from = None if is_probe else _stored_starting_probe(original, trial, spec, say)
            _fit_here(run, on_progress, on_checkpoint, by_folds, probe_from)
        finally:
            torch.set_num_threads(threads)
    pairs = list(zip(original.checkpoints_of(trial), [*run.checkpoints(), *run.probes.checkpoints()], strict=False))
    differences = [max(abs(a.wf1 - b.wf1), abs((a.avg_gap or 0) - (b.avg_gap or 0))) for a, b in pairs]
    comparison = {
        "trial": trial,
        "compared": len(pairs),
        "largest_difference": max(differences, default=None),
    }
    return _result(run) | {"replay": comparison}


def _stored_starting_probe(run: RunFolder, trial: int, spec: Spec, say: Say) -> dict[str, bytes] | None:
    """An adapter with the frozen probe that the trial started from, if a replay under `spec` cannot fit it again."""
    recorded = run.spec_of(run.trial(trial))
    if not (recorded.model.starts_from_head and upgrade.fitted_probes_otherwise(run.info.reader)):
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
    """`by_folds` says how a probe is judged. `probe_from` has the frozen probe that a trial is to start from."""
    if run.info.spec.model.backbone == "probe":
        _fit_probe(run, by_folds, on_progress, on_checkpoint)
    else:
        _fine_tune(run, on_progress, on_checkpoint, probe_from)


def _objective_of(spec: Spec) -> Settings:
    return {key: value for key, value in spec.effective().items() if key.startswith("objective.")}


def _fit_probe(run: RunFolder, by_folds: bool, on_progress: OnProgress, on_checkpoint: OnResult) -> None:
    from raysearch.probes.runner import probe_runner
    from raysearch.training.probe_features import features_for_probes

    if run.probes.records():
        return
    with probe_runner(run, features_for_probes(run, on_progress), by_folds, on_progress) as runner:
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
    checkpoints = [*run.checkpoints(), *run.probes.checkpoints()]
    if run.probes.records() and not checkpoints:
        raise TrainingError("The probe has diverged. Lower lambda, or raise model.probe.decay.")
    for end in run.trial_ends().values():
        if end.cause:
            raise TrainingError(end.cause)
    return run_status(run).as_json() | {"evaluations": [checkpoint.as_json() for checkpoint in checkpoints]}
