"""Fits a run's probes, and writes them into its folder."""

import contextlib
import time
from collections.abc import Iterator, Sequence

import numpy as np
import safetensors.numpy

from raysearch.config.space import Settings
from raysearch.corpus.folds import cross_validation_folds
from raysearch.corpus.utterances import Utterance, cross_validated, dev_utterances
from raysearch.corpus.windows import Windows
from raysearch.errors import TrainingError
from raysearch.features.cache import FeatureCache
from raysearch.probes.cross_validation import CrossValidator, FittedProbe, ReadWords
from raysearch.probes.optimiser import STEPS
from raysearch.progress import OnProgress
from raysearch.runs.checkpoints import SPEECH_WEIGHTS
from raysearch.runs.figures import DevScorer
from raysearch.runs.folder import RunFolder
from raysearch.runs.probes import ProbeRecord, as_stored
from raysearch.runs.records import FIRST_PROBE, Checkpoint, JudgedOn, Trial


def clips_for_probes(run: RunFolder) -> list[Utterance]:
    """Return every window of train and dev."""
    return Windows.of(cross_validated(run.utterances)).clips


class ProbeRunner:
    def __init__(self, run: RunFolder, validator: CrossValidator, by_folds: bool) -> None:
        self._run = run
        self.validator = validator
        self._judged_on: JudgedOn = "folds" if by_folds and not run.has_folds else "dev"
        self._judged = cross_validated(run.utterances) if by_folds else dev_utterances(run.utterances)
        self._judge = DevScorer(self._judged, run.info.labels, run.info.spec)

    def fit(self, settings: Sequence[Settings]) -> list[ProbeRecord]:
        """Cross-validate these settings, as the run's next probes."""
        started = time.monotonic()
        spec = self._run.probe_spec
        fitted = self.validator.fit([spec.with_settings(point) for point in settings])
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

    def refit(self, checkpoints: Sequence[Checkpoint]) -> dict[str, dict[str, bytes]]:
        """Fit those probes again on all of the folds, and return their adapters by the checkpoints' names."""
        specs = [self._run.spec_of(self._run.trial(checkpoint.trial)) for checkpoint in checkpoints]
        adapters = {}
        for checkpoint, probe in zip(checkpoints, self.validator.fit(specs, refit=True), strict=True):
            if probe.has_diverged or probe.buffers is None:
                raise TrainingError(f"The refit of {checkpoint.name} on all folds diverged. Choose another checkpoint.")
            adapters[checkpoint.name] = {SPEECH_WEIGHTS: safetensors.numpy.save(probe.buffers)}
        return adapters

    def keep_weights(self, checkpoints: Sequence[Checkpoint]) -> None:
        """Refit those that have no weights yet. Any other probe is refitted when it is first used."""
        lacking = {
            checkpoint.name: checkpoint for checkpoint in checkpoints if not self._run.has_adapter(checkpoint.name)
        }
        for name, adapter in self.refit(list(lacking.values())).items():
            self._run.add_probe_weights(name, adapter)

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


@contextlib.contextmanager
def probe_runner(
    run: RunFolder, cache: FeatureCache, by_folds: bool, on_progress: OnProgress, read_words: ReadWords
) -> Iterator[ProbeRunner]:
    """Open a `ProbeRunner` for a run. The cache must hold the `clips_for_probes`.

    Searched probes are judged `by_folds`. Mere references stand beside the trials, and are judged on dev as those are.
    """
    spec = run.info.spec
    recordings = cross_validated(run.utterances)
    folds = cross_validation_folds(run.utterances, spec.data)
    validator = CrossValidator(recordings, folds, run.info.labels, spec, cache, on_progress, read_words)
    with contextlib.closing(validator):
        yield ProbeRunner(run, validator, by_folds)
