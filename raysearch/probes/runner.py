"""Fits a run's probes, and writes them into its folder."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.corpus.altered import training_copies
from raysearch.corpus.folds import cross_validation_folds
from raysearch.corpus.utterances import Utterance, cross_validated, dev_utterances
from raysearch.corpus.windows import Windows
from raysearch.errors import TrainingError
from raysearch.features.cache import FeatureCache
from raysearch.probes.cross_validation import CrossValidator, FittedProbe, ReadWords
from raysearch.probes.optimiser import STEPS
from raysearch.progress import OnProgress
from raysearch.runs.figures import DevScorer
from raysearch.runs.folder import RunFolder
from raysearch.runs.probes import ProbeRecord, as_stored
from raysearch.runs.records import FIRST_PROBE, SPEECH_WEIGHTS, Checkpoint, JudgedOn, Trial


@dataclass(frozen=True)
class ProbeInputs:
    """How the probes get their features. Each function computes what the cache lacks."""

    features_of: Callable[[list[Utterance]], FeatureCache]
    read_words: ReadWords


def clips_for_probes(run: RunFolder) -> list[Utterance]:
    """Return every window of train and dev."""
    return Windows.of(cross_validated(run.utterances)).clips


def copies_for_probes(run: RunFolder) -> list[Utterance]:
    return training_copies(clips_for_probes(run), run.probe_spec.train.copies or 0)


class ProbeRunner:
    """Searched probes are judged `by_folds`. Mere references stand beside the trials, and are judged on dev."""

    def __init__(self, run: RunFolder, inputs: ProbeInputs, by_folds: bool, on_progress: OnProgress) -> None:
        self._run = run
        self._inputs = inputs
        self._on_progress = on_progress
        self._validator: CrossValidator | None = None
        self._copies: int | None = None  # that the validator has
        self._judged_on: JudgedOn = "folds" if by_folds and not run.has_folds else "dev"
        self._judged = cross_validated(run.utterances) if by_folds else dev_utterances(run.utterances)
        self._judge = DevScorer(self._judged, run.info.labels, run.info.spec)

    def close(self) -> None:
        if self._validator:
            self._validator.close()
            self._validator = None

    def validator(self, spec: Spec) -> CrossValidator:
        """Return a validator that has this spec's number of altered copies. They are encoded now, if need be."""
        if self._validator is None or spec.train.copies != self._copies:
            self.close()
            run = self._run
            clips = clips_for_probes(run)
            cache = self._inputs.features_of(clips)
            if spec.train.copies:
                cache = self._inputs.features_of(training_copies(clips, spec.train.copies))
            recordings = cross_validated(run.utterances)
            folds = cross_validation_folds(run.utterances, spec.data)
            self._validator = CrossValidator(
                recordings, folds, run.info.labels, spec, cache, self._on_progress, self._inputs.read_words
            )
            self._copies = spec.train.copies
        return self._validator

    def fit(self, settings: Sequence[Settings]) -> list[ProbeRecord]:
        """Cross-validate these settings, as the run's next probes. All must have the same number of copies."""
        spec = self._run.probe_spec
        specs = [spec.with_settings(point) for point in settings]
        validator = self.validator(specs[0])
        started = time.monotonic()
        fitted = validator.fit(specs)
        seconds = (time.monotonic() - started) / len(fitted)
        records = []
        scores = {}
        for number, (point, probe) in enumerate(zip(settings, fitted, strict=True), self._next_number()):
            role = self._run.probe_plan.role_of(point)
            trial = Trial(number=number, settings=point, resources=spec.resources, role=role)
            checkpoint = None
            if not probe.has_diverged:
                stored = as_stored(probe.scores)
                checkpoint = self._checkpoint(number, probe, stored, seconds)
                scores[checkpoint.name] = stored
            records.append(ProbeRecord(trial=trial, checkpoint=checkpoint))
        self._run.probes.add(records, scores)
        return records

    def _refitted(self, checkpoints: Sequence[Checkpoint]) -> list[FittedProbe]:
        specs = [self._run.spec_of(self._run.trial(checkpoint.trial)) for checkpoint in checkpoints]
        probes = self.validator(specs[0]).fit(specs, refit=True) if specs else []
        for checkpoint, probe in zip(checkpoints, probes, strict=True):
            if probe.has_diverged:
                raise TrainingError(f"The refit of {checkpoint.name} on all folds diverged. Choose another checkpoint.")
        return probes

    def refit(self, checkpoint: Checkpoint) -> dict[str, bytes]:
        """Fit that probe again on all of the folds, and return its adapter."""
        (probe,) = self._refitted([checkpoint])
        return _as_adapter(probe.buffers)

    def keep_weights(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Refit those that have no weights yet. Any other probe is refitted when it is first used."""
        by_name = {checkpoint.name: checkpoint for checkpoint in checkpoints}
        lacking = [checkpoint for name, checkpoint in by_name.items() if not self._run.has_adapter(name)]
        for checkpoint, probe in zip(lacking, self._refitted(lacking), strict=True):
            self._run.add_probe_weights(checkpoint.name, _as_adapter(probe.buffers))

    def keep_first_fold_weights(self, checkpoint: Checkpoint) -> None:
        """Store the probe's fit without the first fold, which can be scored on that fold under other conditions."""
        (probe,) = self._refitted([checkpoint])
        self._run.probes.add_first_fold_weights(checkpoint.name, _as_adapter(probe.first_fold_buffers))

    def _next_number(self) -> int:
        return FIRST_PROBE + len(self._run.probes.records())

    def _checkpoint(self, number: int, probe: FittedProbe, scores: np.ndarray, seconds: float) -> Checkpoint:
        return Checkpoint(
            trial=number,
            evaluation=1,
            epoch=STEPS,
            step=STEPS,
            mode=probe.objective.mode,
            lambda_=probe.objective.lambda_,
            plain=not probe.objective.in_force(),
            **self._judge.figures(scores[: len(self._judged)].astype(np.float32)),
            judged_on=self._judged_on,
            train_loss=probe.train_loss,
            weights="refit",
            seconds=seconds,
            dev_seconds=0,
            stop="epochs",
        )


def _as_adapter(buffers: dict[str, np.ndarray] | None) -> dict[str, bytes]:
    assert buffers is not None
    return {SPEECH_WEIGHTS: safetensors.numpy.save(buffers)}
