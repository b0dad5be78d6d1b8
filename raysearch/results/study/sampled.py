"""The settings' effects among trials that a sampler drew, with the other settings averaged over.

Optuna ranks the settings by importance. They are also tested, the clearest first, and each effect that is found is
taken out of the figures before the next test. Otherwise a setting would get credit for one that was drawn with it.
"""

import functools
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from raysearch.config.settings import SEED
from raysearch.config.space import Range, is_used
from raysearch.config.spec import Spec
from raysearch.config.sweeps import OFF, value_or_off
from raysearch.fairness.intervals import LEVEL, Difference
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.study.effects import FIGURES, Effect, Figure, Level
from raysearch.results.study.outcomes import Outcome, figures_of

MIN_SETTINGS = 8  # with fewer, the trials are not studied
_MIN_IN_A_BIN = 3
_MAX_BINS = 3
_MAX_RESAMPLED = 6  # trials of one level, on whose predictions the noise of the clips is measured


@dataclass(frozen=True)
class _Bin:
    """The trials in which one setting had one value, or similar ones."""

    value: Any
    trials: list[int]  # their indices among the outcomes
    covers: list[float] | None = None


def sampled_effects(spec: Spec, outcomes: Sequence[Outcome], split: SplitMetrics) -> list[Effect]:
    """Return the effect of each searched key that took several values, the most important first."""
    base = spec.values()
    values = [base | outcome.settings for outcome in outcomes]
    all_bins = {key: _bins(key, dimension, values) for key, dimension in spec.space.items() if key != SEED}
    bins = {key: of_key for key, of_key in all_bins.items() if len(of_key) > 1}
    if len(outcomes) < MIN_SETTINGS or not bins:
        return []
    figures = {
        figure: np.array([np.mean(figures_of(outcome.rows, figure)) for outcome in outcomes]) for figure in FIGURES
    }
    trials = _Trials(outcomes, figures, split)
    curves: dict[str, list[Level]] = {}
    while untested := [key for key in bins if key not in curves]:
        clearest = min(untested, key=lambda key: trials.least_p_value(bins[key]))
        curves[clearest] = trials.curve(bins[clearest])
        trials.subtract_effect(bins[clearest])
    return [
        Effect(setting=key, model="fine_tuned", method="sampled", curve=curves[key], importance=importance)
        for key, importance in _importances(bins, figures).items()
    ]


def _bins(key: str, dimension: Range | list[Any], values: Sequence[dict[str, Any]]) -> list[_Bin]:
    """Sort the trials in which the key acted by its value. A range is cut into bins of equal size, after `OFF`."""
    of_trial = {trial: value_or_off(key, given) for trial, given in enumerate(values) if is_used(key, given)}
    listed = dimension if isinstance(dimension, list) else []
    bins = [_Bin(value, [trial for trial in of_trial if of_trial[trial] == value]) for value in (OFF, *listed)]
    if isinstance(dimension, Range):
        numbers = {trial: value for trial, value in of_trial.items() if value not in (OFF, None)}
        count = int(np.clip(len(numbers) // _MIN_IN_A_BIN, 1, _MAX_BINS))
        in_order = sorted(numbers, key=numbers.__getitem__)
        for members in np.array_split(in_order, count) if numbers else ():
            drawn = [numbers[trial] for trial in members]
            bins.append(_Bin(float(np.median(drawn)), members.tolist(), [drawn[0], drawn[-1]]))
    return [bin_ for bin_ in bins if bin_.trials]


def _importances(bins: dict[str, list[_Bin]], figures: dict[Figure, np.ndarray]) -> dict[str, float]:
    """Return each key's share of the importance by Optuna's PED-ANOVA, for the figure that it matters to most."""
    import optuna  # it is slow to import, and most runs have too few trials to need it

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    bin_indices = {
        key: {trial: index for index, bin_ in enumerate(of_key) for trial in bin_.trials}
        for key, of_key in bins.items()
    }
    choices = {key: optuna.distributions.CategoricalDistribution(list(range(len(bins[key])))) for key in bins}
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.5)
    importances = dict.fromkeys(bins, 0.0)
    for figure, results in figures.items():
        study = optuna.create_study(direction="maximize" if figure == "score" else "minimize")
        for trial, result in enumerate(results):
            params = {key: bin_indices[key][trial] for key in bins if trial in bin_indices[key]}
            distributions: Any = {key: choices[key] for key in params}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=result))
        with warnings.catch_warnings(action="ignore"):  # that a key which few trials lack is judged less surely
            of_figure = optuna.importance.get_param_importances(study, evaluator=evaluator, normalize=False)
        for key, importance in of_figure.items():
            importances[key] = max(importances[key], importance)
    total = sum(importances.values()) or 1.0
    return {key: importances[key] / total for key in sorted(importances, key=importances.__getitem__, reverse=True)}


class _Trials:
    """The trials' figures, less the effects that have been found so far."""

    def __init__(self, outcomes: Sequence[Outcome], figures: dict[Figure, np.ndarray], split: SplitMetrics) -> None:
        self._outcomes = outcomes
        self._figures = {figure: results.copy() for figure, results in figures.items()}
        self._split = split
        self._resampled = functools.cache(self._resampled_figures)

    def curve(self, bins: list[_Bin]) -> list[Level]:
        """Return a level for each bin."""
        differs = {figure: self._differs(bins, figure) for figure in FIGURES}
        curve = [self._level(bins[0]).model_copy(update={"is_baseline": True})]
        for bin_ in bins[1:]:
            changes = {figure: self._change(bin_, bins[0], bins, figure) for figure in FIGURES}
            beyond_noise = [figure for figure in FIGURES if differs[figure] and changes[figure].sign_beyond_noise()]
            curve.append(self._level(bin_).model_copy(update={"changes": changes, "beyond_noise": beyond_noise}))
        return curve

    def subtract_effect(self, bins: list[_Bin]) -> None:
        """Take the bins' effect out of each figure in which it is beyond noise."""
        for figure in FIGURES:
            if self._differs(bins, figure):
                self._take_out(bins, figure)

    def least_p_value(self, bins: list[_Bin]) -> float:
        return min(self._p_value(bins, figure) for figure in FIGURES)

    def _differs(self, bins: list[_Bin], figure: Figure) -> bool:
        return self._p_value(bins, figure) < (1 - LEVEL) / len(FIGURES)

    def _level(self, bin_: _Bin) -> Level:
        runs = {figure: self._figures[figure][bin_.trials].tolist() for figure in FIGURES}
        means = {figure: np.mean(runs[figure]) for figure in FIGURES}
        return Level(value=bin_.value, covers=bin_.covers, score=means["score"], gap=means["gap"], runs=runs)

    def _p_value(self, bins: list[_Bin], figure: Figure) -> float:
        """Test by ranks whether the bins differ, so that one trial that collapsed by bad luck decides nothing."""
        samples = [self._figures[figure][bin_.trials] for bin_ in bins]
        if np.ptp(np.concatenate(samples)) == 0:
            return 1.0
        return float(scipy.stats.kruskal(*samples).pvalue)

    def _change(self, bin_: _Bin, baseline: _Bin, bins: list[_Bin], figure: Figure) -> Difference:
        """Return the difference of two bins' means. Its interval covers the luck of the trials and of the clips."""
        results = self._figures[figure]
        difference = results[bin_.trials].mean() - results[baseline.trials].mean()
        residuals = np.concatenate([results[other.trials] - results[other.trials].mean() for other in bins])
        freedom = len(residuals) - len(bins)
        if freedom == 0:  # every bin has a single trial
            return Difference(difference=difference, interval=[-100, 100])
        variance = residuals @ residuals / freedom * (1 / len(bin_.trials) + 1 / len(baseline.trials))
        of_trials = scipy.special.stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance)
        paired = self._mean_draws(bin_, figure) - self._mean_draws(baseline, figure)
        of_clips = self._split.resampler.quantile((1 + LEVEL) / 2) * np.nan_to_num(paired).std()
        width = np.hypot(of_trials, of_clips)
        return Difference(difference=difference, interval=[difference - width, difference + width])

    def _mean_draws(self, bin_: _Bin, figure: Figure) -> np.ndarray:
        return np.mean([self._resampled(trial)[figure] for trial in bin_.trials[:_MAX_RESAMPLED]], axis=0)

    def _resampled_figures(self, trial: int) -> dict[Figure, np.ndarray]:
        estimate = self._split.estimate(self._outcomes[trial].rows[0].name)
        return {figure: estimate.draws(figure)[1:] for figure in FIGURES}

    def _take_out(self, bins: list[_Bin], figure: Figure) -> None:
        results = self._figures[figure]
        mean = results[[trial for bin_ in bins for trial in bin_.trials]].mean()
        for bin_ in bins:
            results[bin_.trials] += mean - results[bin_.trials].mean()
