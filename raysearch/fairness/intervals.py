"""One model's figures with their uncertainty, and its paired differences from another."""

import functools
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from raysearch.fairness.bounds import Gap, Widest
from raysearch.fairness.cells import Cells
from raysearch.fairness.class_mix import with_one_answer_perturbed
from raysearch.fairness.measures import SCORES, measure_of, ratio
from raysearch.fairness.metrics import (
    FIGURES,
    GAPS,
    RATES,
    Outcomes,
    class_recalls,
    group_rates,
    group_wf1s,
    language_figure,
    over_languages,
    parity_rates,
    spread,
)
from raysearch.fairness.resampling import Resampler
from raysearch.schema import Record

LEVEL = 0.95
_EACH_SIDE = (1 + LEVEL) / 2
_RULE_OF_THREE = 300.0  # what never happened in n utterances may still happen in 300 / n per cent of them
Interval = list[float] | None
_EVERY_LANGUAGE = slice(None)


class Difference(Record):
    difference: float
    interval: list[float]

    def sign_beyond_noise(self, among: int = 1) -> int:
        """Return 1 or -1 if the difference is above or below 0 beyond noise, and otherwise 0.

        If it is one of `among` differences that were looked at, the interval is widened by Bonferroni's correction.
        """
        widening = scipy.special.ndtri(1 - (1 - _EACH_SIDE) / among) / scipy.special.ndtri(_EACH_SIDE)
        low, high = self.interval
        if self.difference > widening * (self.difference - low):
            return 1
        if -self.difference > widening * (high - self.difference):
            return -1
        return 0


class NoiseFloor(Record):
    """The gap when groups are shuffled: its mean, its 95th percentile, and the observed gap's p-value."""

    mean: float
    upper: float
    p_value: float


class Estimate:
    """One model's figures on a set of utterances, as observed and in each resample.

    Where a method takes a figure's name, "gap" means the figure `measure`, and "score" the figure `score`.
    """

    def __init__(self, outcomes: Outcomes, resampler: Resampler, measure: str = "avg_gap", score: str = "wf1") -> None:
        self.outcomes = outcomes
        self.resampler = resampler
        self.measure = measure
        self.score = score
        self._aliases = {"gap": measure, "score": score}
        resamples = resampler.bootstrap(outcomes)
        if outcomes.class_mix == "equal":
            resamples = with_one_answer_perturbed(
                resamples, outcomes.sizes(), zlib.crc32(outcomes.prediction.tobytes())
            )
        # Row 0 is what was observed; the others are the resamples.
        self._counts = np.concatenate([outcomes.counts()[None], resamples])
        self._figure = functools.cache(functools.partial(language_figure, self._counts, classes=outcomes.classes))
        self._sizes = outcomes.cells.sums()
        self._z = resampler.quantile(_EACH_SIDE)

    @functools.cached_property
    def _rates(self) -> np.ndarray:
        return group_rates(self._counts)

    def draws(self, name: str, languages: slice = _EVERY_LANGUAGE) -> np.ndarray:
        """Return [1 + resamples]: the observed figure, and then each resample's."""
        name = self._aliases.get(name, name)
        return over_languages(self._figure(name)[:, languages], name)

    def gap(self, name: str = "gap", languages: slice = _EVERY_LANGUAGE) -> Gap | Widest | None:
        """Return a gap in the form that has bounds, or None if it is undefined in these languages."""
        name = self._aliases.get(name, name)
        defined = ~np.isnan(self._figure(name)[0, languages])
        if not defined.any():
            return None
        if name == "worst_language_gap":
            return Widest(self.language_gaps("avg_gap", languages))
        if name == "worst_recall_gap":
            wanted = self.outcomes.cells.languages[languages]
            return Widest([gap for (language, _), gap in self.recall_gaps().items() if language in wanted])
        measure = measure_of(name)
        if measure.rates:
            counts = self._counts[:, :, languages][:, :, defined]
            parts = _parity_parts(parity_rates(counts, name, self.outcomes.classes))
        else:
            which = list(range(len(GAPS))) if name == "avg_gap" else [GAPS.index(name)]
            rates = np.moveaxis(self._rates[:, languages][:, defined][..., which], -1, -2)
            parts = rates.reshape(len(rates), -1, rates.shape[-1])
        gap = _gap(parts, self._sizes[languages, :-1][defined], bool(measure.rates) and measure.of_all_pairs)
        if gap is None:
            return None
        return replace(gap, ceiling=100.0 * (len(self.outcomes.classes) if measure.sums_classes else 1))

    def language_gaps(self, name: str = "gap", languages: slice = _EVERY_LANGUAGE) -> list[Gap | Widest]:
        rows = range(len(self.outcomes.cells.languages))[languages]
        return [gap for gap in (self.gap(name, slice(row, row + 1)) for row in rows) if gap]

    def around(self, draws: np.ndarray, size: float, low: float = 0.0) -> Interval:
        """Return the interval of a figure that is no gap, from its `draws` on `size` utterances."""
        if np.isnan(draws[0]):
            return None
        if np.isnan(draws[1:]).all():  # as for the false-positive rate of two clips, of which a resample draws one
            return [low, 100.0]
        width = max(self._z * float(np.nanstd(draws[1:])), _RULE_OF_THREE / size)
        return [max(float(draws[0]) - width, low), min(float(draws[0]) + width, 100.0)]

    def gap_interval(self, gap: Gap | Widest | None) -> Interval:
        if gap is None:
            return None
        return [gap.lower(_EACH_SIDE, self._z / scipy.special.ndtri(_EACH_SIDE)), gap.upper(self._z)]

    def interval(self, name: str, languages: slice = _EVERY_LANGUAGE) -> Interval:
        if name in (*SCORES, "score"):
            return self.around(self.draws(name, languages), self._sizes[languages].sum())
        return self.gap_interval(self.gap(name, languages))

    def intervals(self, languages: slice = _EVERY_LANGUAGE) -> dict[str, Interval]:
        intervals = {name: self.interval(name, languages) for name in (*FIGURES, "score", "gap")}
        if languages == _EVERY_LANGUAGE:
            gaps = self.language_gaps()
            intervals["worst_language_gap"] = self.gap_interval(Widest(gaps)) if gaps else None
        return intervals

    def language_intervals(self) -> dict[str, Any]:
        """Return each language's intervals: of its figures, its groups' rates and its recall gaps."""
        cells = self.outcomes.cells
        result = {}
        recall_gaps = self.recall_gaps()
        for row, language in enumerate(cells.languages):
            groups = {
                group: {
                    name: self.around(self._rates[:, row, column, index], self._sizes[row, column])
                    for index, name in enumerate(RATES)
                }
                for column, group in enumerate(cells.groups)
            }
            classes = {label: self.gap_interval(recall_gaps.get((language, label))) for label in self.outcomes.classes}
            result[language] = self.intervals(slice(row, row + 1)) | {
                "groups": groups,
                "recall_gaps": classes,
            }
        return result

    def minus(self, other: "Estimate") -> dict[str, Difference]:
        """Return the paired differences from `other` in the scores and the gap, each with its interval."""
        differences = {}
        same_answers = np.array_equal(self.outcomes.prediction, other.outcomes.prediction)
        for name in (*SCORES, "score"):
            draws = self.draws(name) - other.draws(name)
            interval = None if same_answers else self.around(draws, self._sizes.sum(), low=-100.0)
            differences[name] = Difference(difference=draws[0], interval=interval or [0.0, 0.0])
        gap = self.gap()
        other_gap = other.gap()
        interval = self.gap_interval(gap)
        other_interval = other.gap_interval(other_gap)
        if gap and other_gap and interval and other_interval:
            # Where both gaps are within noise, their own intervals say more than the pairing does.
            low = max(-other_gap.upper_minus(gap, self._z), interval[0] - other_interval[1])
            high = min(gap.upper_minus(other_gap, self._z), interval[1] - other_interval[0])
            bounds = [0.0, 0.0] if same_answers else [low, high]
            differences["gap"] = Difference(difference=gap.value - other_gap.value, interval=bounds)
            differences[self.measure] = differences["gap"]
        return differences

    def change_from(self, other: "Estimate", name: str, worst_language: bool = False) -> Difference | None:
        """Return the paired change of "score" or "gap", plus or minus t standard errors, or None if it is undefined.

        For a gap this is much narrower than `minus`, which allows for every direction that the true gaps could have.
        So it serves to compare similar models with each other, but not to confirm a claim.
        """
        draws = self.draws(name) - other.draws(name)
        if name == "gap" and worst_language:
            ours, theirs = (np.fmax.reduce(estimate._figure(self.measure), axis=-1) for estimate in (self, other))
            draws = ours - theirs
        interval = self.around(draws, self._sizes.sum(), low=-100.0)
        if interval is None:
            return None
        if np.array_equal(self.outcomes.prediction, other.outcomes.prediction):
            interval = [0.0, 0.0]
        return Difference(difference=draws[0], interval=interval)

    @functools.cached_property
    def _shuffled(self) -> np.ndarray:
        return self.resampler.shuffled(self.outcomes)

    def noise_floor(self, measure: str | None = None) -> NoiseFloor | None:
        """Return how large the gap is when groups are shuffled, or None if it is undefined."""
        observed = self.draws(measure or "gap")[0]
        if np.isnan(observed):
            return None
        name = measure or self.measure
        return _floor(observed, over_languages(language_figure(self._shuffled, name, self.outcomes.classes), name))

    def recall_gaps(self) -> dict[tuple[str, str], Gap]:
        """Return the recall gap of each language and class in which two groups have the class."""
        recalls = class_recalls(self._counts)
        sizes = self.outcomes.sizes()[:, :-1]
        gaps = {
            (language, label): _gap(recalls[:, row, None, :, column], sizes[row, None, :, column])
            for row, language in enumerate(self.outcomes.cells.languages)
            for column, label in enumerate(self.outcomes.classes)
        }
        return {place: gap for place, gap in gaps.items() if gap}

    def group_wf1s(self, by_language: bool = False) -> np.ndarray:
        """Return [1 + resamples, groups]: mean W-F1 over the languages that compare groups.

        With `by_language`, the last axis has each cell instead.
        """
        return group_wf1s(self._rates, by_language)


def _floor(observed: float, shuffled: np.ndarray) -> NoiseFloor:
    gaps = shuffled[~np.isnan(shuffled)]
    p_value = (1 + (gaps >= observed - 1e-9).sum()) / (1 + len(gaps))
    return NoiseFloor(mean=gaps.mean(), upper=np.quantile(gaps, LEVEL), p_value=p_value)


def _parity_parts(rates: np.ndarray) -> np.ndarray:
    """Turn [draws, languages, terms, groups] into [draws, parts, groups], whose plain mean is the figure."""
    counted = ~np.isnan(spread(rates[0], axis=-1))  # [languages, terms]
    weights = ratio(counted * counted.sum(), counted.sum(axis=1, keepdims=True) * len(counted))
    return rates[:, counted] * weights[counted][:, None]


def _gap(draws: np.ndarray, sizes: np.ndarray, of_all_pairs: bool = False) -> Gap | None:
    """Build a gap from `draws` [1 + resamples, parts, groups] and the cells' `sizes` [languages, groups].

    A resample that lacks a rate adds no noise to it.
    """
    if np.isnan(spread(draws[0], axis=-1)).any():
        return None
    fewest = np.where(sizes > 0, sizes, np.inf).min(axis=1)
    return Gap(
        draws[0],
        np.nan_to_num(draws[1:] - draws[0]),
        _RULE_OF_THREE * float((1 / fewest).mean()) / len(fewest),
        of_all_pairs,
    )


def smallest_confirmable_gap(
    cells: Cells,
    labels: list[str],
    speakers: list[str],
    lines: list[str],
    measure: str = "avg_gap",
    class_mix: str = "observed",
    accuracy: float = 0.6,
) -> float | None:
    """Return the limit that a model of this accuracy, blind to the group, would pass half the time."""
    truth = Outcomes.of(cells, labels, labels, class_mix)
    resampler = Resampler(truth.cells, truth.label, speakers, lines, resamples=200)
    random = np.random.default_rng(0)
    classes = max(len(truth.classes), 2)
    bounds = []
    for _ in range(21 if len(labels) < 30_000 else 3):
        wrong = (truth.label + random.integers(1, classes, len(labels))) % classes
        guesses = np.where(random.random(len(labels)) < accuracy, truth.label, wrong)
        gap = Estimate(replace(truth, prediction=guesses), resampler, measure).gap()
        if gap is None:
            return None
        bounds.append(gap.upper(resampler.quantile(LEVEL)))
    return float(np.median(bounds))
