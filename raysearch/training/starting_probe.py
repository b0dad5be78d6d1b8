"""The frozen probe that a fine-tuned trial starts from. It is fitted on the trial's training split alone."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from raysearch.config.settings import ERM
from raysearch.config.spec import Spec
from raysearch.corpus.folds import REFIT
from raysearch.corpus.utterances import Utterance
from raysearch.errors import TrainingError
from raysearch.features.cache import FeatureCache
from raysearch.probes.cross_validation import CrossValidator
from raysearch.progress import OnProgress
from raysearch.training.probe_inputs import read_words


class StartingProbes:
    def __init__(
        self, train: Sequence[Utterance], labels: Sequence[str], cache: FeatureCache, on_progress: OnProgress
    ) -> None:
        self._train = train
        self._labels = labels
        self._cache = cache
        self._on_progress = on_progress
        self._fitted: dict[str, dict[str, np.ndarray]] = {}

    def buffers(self, spec: Spec) -> dict[str, np.ndarray]:
        """Return the weights of the probe that a trial starts from.

        The probe has the trial's corrections for skew but no penalty, so trials that agree in those can share epochs.
        """
        corrected = spec.with_settings(ERM)
        key = repr((spec.model.probe, spec.model.reads_words, corrected.new_objective().in_force()))
        if key not in self._fitted:
            no_folds = np.full(len(self._train), REFIT)
            words = functools.partial(read_words, on_progress=self._on_progress)
            validator = CrossValidator(self._train, no_folds, self._labels, spec, self._cache, self._on_progress, words)
            with contextlib.closing(validator):
                (probe,) = validator.fit([corrected], refit=True)
            if probe.has_diverged or probe.buffers is None:
                raise TrainingError("The probe that this trial starts from has diverged. Raise model.probe.decay.")
            self._fitted[key] = probe.buffers
        return self._fitted[key]
