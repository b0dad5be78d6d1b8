"""Probes of many settings, each fitted on every fold, and on request on all of the folds together."""

import contextlib
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from raysearch.config.spec import Spec
from raysearch.corpus.altered import training_copies
from raysearch.corpus.folds import REFIT, may_train
from raysearch.corpus.lines import Words
from raysearch.corpus.utterances import Utterance, cells_of
from raysearch.corpus.windows import Windows
from raysearch.fairness.calibration import fitted_temperature
from raysearch.fairness.cells import code
from raysearch.features.cache import FeatureCache
from raysearch.objectives import Objective
from raysearch.objectives.base import Evaluation
from raysearch.parallel import in_threads
from raysearch.probes.features import ALL_OF_THE_WORDS, PooledFeatures, Reduced, Selection, side_by_side
from raysearch.probes.optimiser import STEPS, ProbeOptimiser
from raysearch.probes.training_set import Clips, TrainingSet
from raysearch.progress import OnProgress, ignore
from raysearch.runs.figures import DevScorer

DEFAULT_DECAY = 0.1
UPDATE_STEPS = (4, 6, 8, 10)  # after these, an objective is told its figures out of fold, as a trial is after an epoch
MIN_TOGETHER = 3  # probes in one matrix product
MAX_TOGETHER = 16

ReadWords = Callable[[Spec, Sequence[Utterance]], Words]  # from a probe's spec and its windows


@dataclass(frozen=True)
class FittedProbe:
    scores: np.ndarray  # [recordings, labels]: log-probabilities out of fold. NaN where a recording has no speech
    objective: Objective  # as it ended
    train_loss: float
    has_diverged: bool
    buffers: dict[str, np.ndarray] | None  # the refit's weights, as a network names them
    first_fold_buffers: dict[str, np.ndarray] | None = None  # with a refit: the same, of the fit without fold 1
    temperature: float = 1.0  # by which the logits of `scores` and of the buffers are divided, to calibrate them


@dataclass(frozen=True)
class _Fold:
    """One fold's training set and inputs, for one selection of features."""

    training: TrainingSet
    training_inputs: np.ndarray
    held_out: np.ndarray  # rows
    held_out_inputs: np.ndarray


class CrossValidator:
    def __init__(
        self,
        recordings: Sequence[Utterance],
        folds: np.ndarray,
        labels: Sequence[str],
        spec: Spec,
        cache: FeatureCache,
        on_progress: OnProgress = ignore,
        read_words: ReadWords | None = None,
    ) -> None:
        """`folds` has each recording's, from 1. One whose fold is `REFIT` is only ever trained on.

        The cache must also hold the spec's altered copies. `read_words` is called once, for the first probe that
        reads words.
        """
        self._read_words = read_words
        self._words: tuple[PooledFeatures, Reduced] | None = None
        self.word_layers: list[int] = []
        self._windows = Windows.of(recordings)
        self._cache = cache
        self._on_progress = on_progress
        self.judge = DevScorer(recordings, labels, spec)
        # The rows are the windows, and then their copies. A window and its copies share its weight equally.
        copies = spec.train.copies or 0
        clips = self._windows.clips + training_copies(self._windows.clips, copies)
        self._versions = 1 + copies
        owners = np.tile(self._windows.owners, self._versions)
        self.clips = Clips(
            targets=code([clip.label for clip in clips], labels),
            labels=len(labels),
            cells=cells_of(recordings, spec.data).take(owners),
            shares=np.tile(self._windows.shares, self._versions) / self._versions,
            speakers=np.array([clip.speaker for clip in clips], dtype=object),
        )
        self._fold_of_clip = folds[owners]
        self._may_train = np.array([may_train(clip, spec.data) for clip in clips])
        digests = np.unique([clip.digest for clip in self._windows.clips], return_inverse=True)[1]
        self._digests = np.tile(digests, self._versions)
        self.fold_numbers = sorted(set(self._fold_of_clip.tolist()) - {REFIT})
        self._features = PooledFeatures(cache, clips, on_progress)
        self._reduced: dict[Selection, Reduced] = {}
        self._training_sets: dict[tuple[Selection, int], TrainingSet] = {}

    def close(self) -> None:
        self._features.close()

    def fit(self, specs: Sequence[Spec], refit: bool = False) -> list[FittedProbe]:
        """Fit and return a probe for each spec. With `refit`, each is also fitted on all of the folds together."""
        by_selection = defaultdict(list)
        for index, spec in enumerate(specs):
            by_selection[Selection.of(spec.model, self._cache)].append(index)
        fitted: dict[int, FittedProbe] = {}
        for selection, indices in by_selection.items():
            if selection not in self._reduced:
                self._reduced[selection] = self._reduce(selection, specs[indices[0]])
            probes = self._fit_on_selection([specs[index] for index in indices], selection, refit)
            for index, probe in zip(indices, probes, strict=True):
                fitted[index] = probe
                self._on_progress("Fitting probes", len(fitted), len(specs))
        return [fitted[index] for index in range(len(specs))]

    def _reduce(self, selection: Selection, spec: Spec) -> Reduced:
        """Return the selection's components. The words' features are numbered after all of those of the speech."""
        if not selection.words_weight:
            return self._features.reduced(selection)
        if self._words is None:
            assert self._read_words
            words = self._read_words(spec, self._windows.clips)
            self.word_layers = words.layers
            with contextlib.closing(PooledFeatures(words.features, words.lines, self._on_progress)) as pooled:
                reduced = pooled.reduced(ALL_OF_THE_WORDS)
            reduced = replace(reduced, components=np.tile(reduced.components, (self._versions, 1)))
            self._words = pooled, replace(reduced, columns=self._features.width + reduced.columns)
        parts = [(self._words[1], selection.words_weight)]
        if selection.speech_weight:
            speech = selection.unweighted
            if speech not in self._reduced:
                self._reduced[speech] = self._features.reduced(speech)
            parts.insert(0, (self._reduced[speech], selection.speech_weight))
        return side_by_side(parts)

    def fold(self, selection: Selection, number: int) -> _Fold:
        """Return the data of the fold with that number. The selection must already have been reduced."""
        is_held_out = (self._fold_of_clip == number) & (number != REFIT)
        if (selection, number) not in self._training_sets:
            is_repeated = np.isin(self._digests, self._digests[is_held_out])
            rows = np.flatnonzero(self._may_train & ~is_repeated)
            rows = rows if len(rows) else np.flatnonzero(~is_held_out)  # all of a tiny corpus may be one sound
            self._training_sets[selection, number] = TrainingSet(self.clips, rows, self._reduced[selection])
        training = self._training_sets[selection, number]
        held_out = np.flatnonzero(is_held_out)
        return _Fold(training, training.inputs(training.rows), held_out, training.inputs(held_out))

    def _fit_on_selection(self, specs: list[Spec], selection: Selection, refit: bool) -> Iterator[FittedProbe]:
        """Yield probes that use the same features. Each core takes some, as small products gain little from more."""
        numbers = [*self.fold_numbers, REFIT] if refit else self.fold_numbers
        size = min(max(math.ceil(len(specs) / 2), MIN_TOGETHER), MAX_TOGETHER)
        chunks = [specs[first : first + size] for first in range(0, len(specs), size)]
        with threadpool_limits(1, "blas"):
            folds = list(in_threads(functools.partial(self.fold, selection), numbers))
            for probes in in_threads(functools.partial(self._fit_together, folds=folds, refit=refit), chunks):
                yield from probes

    def _fit_together(self, specs: list[Spec], folds: list[_Fold], refit: bool) -> list[FittedProbe]:
        """Fit these probes on every fold. With `refit`, the last fold is the refit.

        All folds advance together, so that an adaptive lambda is the same in each of them.
        """
        decays = [spec.model.probe.decay or DEFAULT_DECAY for spec in specs]
        optimisers = [
            ProbeOptimiser(fold.training, fold.training_inputs, [spec.new_objective() for spec in specs], decays)
            for fold in folds
        ]
        with np.errstate(all="ignore"):  # a probe that diverges is told by its scores
            for evaluation, (first, last) in enumerate(itertools.pairwise((0, *UPDATE_STEPS, STEPS)), 1):
                for optimiser in optimisers:
                    for _ in range(first, last):
                        optimiser.step()
                if last < STEPS and self.fold_numbers:
                    self._update_objectives(folds, optimisers, evaluation, last)
            logits = self._held_out_logits(folds, optimisers, list(range(len(specs))))
            return [self._fitted(probe, logits[probe], folds, optimisers, refit) for probe in range(len(specs))]

    def _fitted(
        self, probe: int, logits: np.ndarray, folds: list[_Fold], optimisers: list[ProbeOptimiser], refit: bool
    ) -> FittedProbe:
        """Return one of the probes. It is calibrated on all that it answered out of fold, the altered copies too."""
        has_diverged = not all(np.isfinite(optimiser.weights[probe]).all() for optimiser in optimisers)
        temperature = 1.0
        if self.fold_numbers and not has_diverged:
            temperature = fitted_temperature(logits, self.clips.targets, self.clips.shares)

        def buffers(fold: int) -> dict[str, np.ndarray]:
            return self._buffers(folds[fold].training, optimisers[fold].weights[probe] / temperature)

        return FittedProbe(
            scores=self._scores(logits / temperature),
            objective=optimisers[0].objectives[probe],
            train_loss=float(np.mean([optimiser.mean_losses[probe] for optimiser in optimisers])),
            has_diverged=has_diverged,
            buffers=buffers(-1) if refit else None,
            first_fold_buffers=buffers(0) if refit and self.fold_numbers else None,
            temperature=temperature,
        )

    def _update_objectives(self, folds: list[_Fold], optimisers: list[ProbeOptimiser], number: int, step: int) -> None:
        """Give each objective that has an `update` its figures out of fold. An adaptive lambda changes here."""
        objectives = optimisers[0].objectives
        updated = [
            probe for probe, objective in enumerate(objectives) if type(objective).update is not Objective.update
        ]
        for probe, logits in zip(updated, self._held_out_logits(folds, optimisers, updated), strict=True):
            scores = self._scores(logits)
            if not np.isfinite(scores[self._windows.owners]).all():
                continue
            evaluation = Evaluation(
                trial=0,
                evaluation=number,
                epoch=step,
                step=step,
                mode=objectives[probe].mode,
                lambda_=objectives[probe].lambda_,
                plain=not objectives[probe].in_force(),
                train_loss=optimisers[0].mean_losses[probe],
                **self.judge.figures(scores),
            )
            for optimiser in optimisers:
                optimiser.objectives[probe].update(evaluation)

    def _held_out_logits(self, folds: list[_Fold], optimisers: list[ProbeOptimiser], probes: list[int]) -> np.ndarray:
        """Return logits [probes, labels, rows], each from the fold that held its row out."""
        logits = np.zeros((len(probes), self.clips.labels, len(self.clips.targets)), dtype=np.float32)
        for fold, optimiser in zip(folds, optimisers, strict=True):
            weights = optimiser.weights[probes]
            fold_logits = weights.reshape(-1, weights.shape[-1]) @ fold.held_out_inputs.T
            logits[:, :, fold.held_out] = fold_logits.reshape(*weights.shape[:2], len(fold.held_out))
        return logits

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        """Turn logits [labels, rows] into log-probabilities [recordings, labels]. The altered copies do not count."""
        return self._windows.joined(log_softmax(logits[:, : len(self._windows.clips)], axis=0).T)

    def _buffers(self, training: TrainingSet, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return a probe's weights on all of the pooled features. Those outside its selection have a weight of 0."""
        features = self._features
        on_selection, bias = training.on_standardised_features(weights)
        columns = training.reduced.columns
        words = self._words[0] if self._words and columns[-1] >= features.width else None
        weight = np.zeros((len(weights), features.width + (words.width if words else 0)), dtype=np.float32)
        weight[:, columns] = on_selection
        buffers = {"mean": features.mean, "weight": weight[:, : features.width] / features.deviation, "bias": bias}
        if words:
            buffers |= {"words_mean": words.mean, "words_weight": weight[:, features.width :] / words.deviation}
        return {f"linear_head.{name}": np.ascontiguousarray(value, np.float32) for name, value in buffers.items()}
