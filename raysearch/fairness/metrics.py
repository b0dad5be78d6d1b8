"""Accuracy and gaps, in points. NaN stands for undefined until `summarise` turns it into None.

Everything follows from three counts per cell and class. The functions on counts take any leading axes, so
that a thousand resamples cost one call.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from raysearch.fairness.cells import Cells, code
from raysearch.fairness.class_mix import ConfusionEntries, at_equal_mix, shared_classes
from raysearch.fairness.measures import PARITIES, SCORES, Confusion, measure_of, ratio
from raysearch.schema import Record

RATES = ("tpr", "fpr", "wf1", "acc")
GAPS = tuple(f"{rate}_gap" for rate in RATES)
FIGURES = (*SCORES, *GAPS, "avg_gap", "mean_recall_gap", *PARITIES)
COMPARABLE = "Groups can be compared if two of them have at least two emotions each, and all share one."


class GroupFigures(Record):
    count: int
    tpr: float | None
    fpr: float | None
    wf1: float
    acc: float


class Figures(Record, extra="allow"):
    """Every one of `FIGURES` is an attribute. `score` and `gap` repeat the two that a search goes by."""

    wf1: float
    acc: float
    score: float
    avg_gap: float | None
    gap: float | None
    count: int


class LanguageFigures(Figures):
    unknown_group: int
    groups: dict[str, GroupFigures]
    recall_gaps: dict[str, float | None]


class Observed(Record):
    """The paper's two figures, with every row counted once."""

    wf1: float
    avg_gap: float | None


class Metrics(Figures):
    """All of one model's figures on a set of utterances."""

    scored_by: str
    measure: str
    class_mix: str  # of every figure but those under `observed`
    observed: Observed
    behind: str | None  # the group with the lowest W-F1 at an equal class mix
    too_small: list[str]  # cells that count for the score, and for no gap
    unweighed: list[str]  # classes that a cell lacks
    worst_language: str | None
    worst_language_gap: float | None
    worst_recall_gap: float | None
    languages: dict[str, LanguageFigures]


@dataclass(frozen=True)
class Outcomes:
    """What one model answered on a set of utterances."""

    cells: Cells
    classes: list[str]
    label: np.ndarray  # [utterances]
    prediction: np.ndarray  # [utterances]; `len(classes)` for an answer that is no true label
    class_mix: str = "observed"
    too_small: Sequence[str] = ()  # cells whose rows now have the unknown group

    @classmethod
    def of(
        cls, cells: Cells, labels: Sequence[str], predictions: Sequence[str], class_mix: str = "observed"
    ) -> "Outcomes":
        classes = sorted(set(labels))
        sizes = cells.sums()
        small = [f"{cells.name(*cell)} ({sizes[*cell]:.0f})" for cell in np.argwhere(cells.too_small())]
        return cls(cells.measurable(), classes, code(labels, classes), code(predictions, classes), class_mix, small)

    @functools.cached_property
    def _confusion_entries(self) -> ConfusionEntries:
        return ConfusionEntries(self.cells, self.label, self.prediction, len(self.classes) + 1)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The tally's shape: [true / predicted / correct, languages, groups + 1, classes + 1].

        At an equal mix, an answer's weight goes by its true class, so the tally keeps each pair of them apart. It is
        then [1, 1, groups + 1, entries of the languages' confusion matrices].
        """
        if self.class_mix == "equal":
            return (1, 1, self.cells.shape[1], len(self._confusion_entries))
        return (3, *self.cells.shape, len(self.classes) + 1)

    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two parallel arrays: utterances, and the index in the flattened tally to which each adds 1."""
        rows = np.arange(len(self.label))
        if self.class_mix == "equal":
            return rows, self.cells.group * len(self._confusion_entries) + self._confusion_entries.of_utterance
        _, languages, groups, classes = self.shape
        size = languages * groups * classes
        start = self.cells.index * classes
        hit = self.label == self.prediction
        true = start + self.label
        predicted = size + start + self.prediction
        return np.concatenate([rows, rows, rows[hit]]), np.concatenate([true, predicted, 2 * size + true[hit]])

    def weighed(self, tallies: np.ndarray) -> np.ndarray:
        """Turn tallies into counts: [..., true / predicted / correct, languages, groups + 1, classes + 1]."""
        if self.class_mix == "equal":
            return at_equal_mix(tallies[..., 0, 0, :, :], self._confusion_entries)
        return tallies

    def counts(self) -> np.ndarray:
        tally = np.bincount(self.entries()[1], minlength=np.prod(self.shape))
        return self.weighed(tally.reshape(self.shape).astype(float))

    def sizes(self) -> np.ndarray:
        """Count the utterances of each true class: [languages, groups + 1, classes + 1]."""
        return self.cells.label_counts(self.label, len(self.classes) + 1)

    def unweighed(self) -> list[str]:
        """Name each class that a group lacks, where another group of its language has it."""
        sizes = self.sizes()[:, :-1]
        lacking = (sizes == 0) & sizes.any(axis=-1, keepdims=True) & sizes.any(axis=-2, keepdims=True)
        return [f"{self.classes[label]} for {self.cells.name(*cell)}" for *cell, label in np.argwhere(lacking)]


def defined_mean(values: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the mean of the values that are not NaN."""
    return ratio(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))


def spread(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the largest value minus the smallest, or NaN if fewer than two are defined."""
    if values.shape[axis] == 0:
        return values.sum(axis=axis) * np.nan
    width = np.fmax.reduce(values, axis=axis) - np.fmin.reduce(values, axis=axis)
    return np.where((~np.isnan(values)).sum(axis=axis) >= 2, width, np.nan)


def _wf1_and_acc(true: np.ndarray, predicted: np.ndarray, correct: np.ndarray) -> list[np.ndarray]:
    total = true.sum(axis=-1)
    f1 = np.nan_to_num(ratio(2 * correct, true + predicted))
    return [100 * ratio((f1 * true).sum(axis=-1), total), 100 * ratio(correct.sum(axis=-1), total)]


def group_rates(counts: np.ndarray) -> np.ndarray:
    """Return each known group's `RATES`: [..., languages, groups, 4]."""
    true, predicted, correct = np.moveaxis(counts[..., :-1, :], -4, 0)
    total = true.sum(axis=-1, keepdims=True)
    # The macro means are over the classes that every group of the language has.
    shared = shared_classes(true)
    tpr = defined_mean(np.where(shared, ratio(correct, true), np.nan))
    fpr = defined_mean(np.where(shared, ratio(predicted - correct, total - true), np.nan))
    return np.stack([100 * tpr, 100 * fpr, *_wf1_and_acc(true, predicted, correct)], axis=-1)


def group_wf1s(rates: np.ndarray, by_language: bool = False) -> np.ndarray:
    """Return each group's mean W-F1 over languages, or with `by_language` each cell's, from `group_rates`.

    A language with one group is left out of the mean, where it would pass for a gap.
    """
    wf1 = rates[..., RATES.index("wf1")]
    if by_language:
        return wf1.reshape(*wf1.shape[:-2], -1)
    return defined_mean(np.where(np.isnan(spread(wf1, axis=-1))[..., None], np.nan, wf1), axis=-2)


def class_recalls(counts: np.ndarray) -> np.ndarray:
    """Return each known group's recall of each class: [..., languages, groups, classes + 1]."""
    return 100 * ratio(counts[..., 2, :, :-1, :], counts[..., 0, :, :-1, :])


def parity_rates(counts: np.ndarray, name: str, classes: Sequence[str] = ()) -> np.ndarray:
    """Return the rates that the measure `name` compares between groups: [..., languages, terms, groups]."""
    true, predicted, correct = np.moveaxis(counts[..., :-1, :-1], -4, 0)
    rates = measure_of(name).rates
    assert rates
    return 100 * np.swapaxes(rates(Confusion(true, predicted, correct, classes)), -1, -2)


def mean_difference(rates: np.ndarray) -> np.ndarray:
    """Return the mean absolute difference over all pairs of groups that are defined in the last axis.

    Sorting the rates spares forming the pairs.
    """
    count = (~np.isnan(rates)).sum(axis=-1, keepdims=True)
    weights = 2 * np.arange(rates.shape[-1]) + 1 - count
    return ratio(np.nansum(np.sort(rates, axis=-1) * weights, axis=-1), (count * (count - 1) / 2)[..., 0])


def _score(counts: np.ndarray, name: str) -> np.ndarray:
    true, predicted, correct = np.moveaxis(counts.sum(axis=-2), -3, 0)
    if name in ("wf1", "acc"):
        wf1, accuracy = _wf1_and_acc(true, predicted, correct)
        return accuracy if name == "acc" else wf1
    per_class = ratio(correct, true) if name == "uar" else ratio(2 * correct, true + predicted)
    return 100 * defined_mean(per_class[..., :-1])


def language_figure(counts: np.ndarray, name: str, classes: Sequence[str] = ()) -> np.ndarray:
    """Return the score or measure `name` in each language: [..., languages]."""
    if name in SCORES:
        return _score(counts, name)
    measure = measure_of(name)
    if measure.rates:
        rates = parity_rates(counts, name, classes)
        return defined_mean(mean_difference(rates) if measure.of_all_pairs else spread(rates, axis=-1))
    if name == "worst_recall_gap":
        return np.fmax.reduce(spread(class_recalls(counts), axis=-2), axis=-1)
    gaps = spread(group_rates(counts), axis=-2)
    return gaps[..., GAPS.index(name)] if name in GAPS else gaps.mean(axis=-1)


def over_languages(figures: np.ndarray, name: str) -> np.ndarray:
    """Reduce [..., languages] to the mean, or to the maximum for a measure of the worst language."""
    return np.fmax.reduce(figures, axis=-1) if measure_of(name).is_of_the_worst_language else defined_mean(figures)


def number(value: Any) -> Any:
    """Return the value as a float, or None if it is not finite."""
    return float(value) if np.isfinite(value) else None


def group_behind(outcomes: Outcomes) -> str | None:
    """Return the group with the lowest W-F1, or None if the groups tie.

    This is always judged at an equal class mix. As observed, a group with few hard rows would seem to be ahead.
    """
    figures = group_wf1s(group_rates(replace(outcomes, class_mix="equal").counts()))
    return outcomes.cells.groups[np.nanargmin(figures)] if spread(figures, axis=-1) > 1e-6 else None


def as_observed(outcomes: Outcomes) -> Observed:
    counts = replace(outcomes, class_mix="observed").counts()
    return Observed(**{name: number(defined_mean(language_figure(counts, name))) for name in Observed.model_fields})


def summarise(outcomes: Outcomes, measure: str = "avg_gap", score: str = "wf1") -> Metrics:
    """Return all of a model's figures, overall and for each language and group, without intervals."""
    counts = outcomes.counts()
    figures = {name: language_figure(counts, name) for name in FIGURES}
    rates = group_rates(counts)
    figures |= {"score": figures[score], "gap": language_figure(counts, measure, outcomes.classes)}
    sizes = outcomes.cells.sums().astype(int)
    recall_gaps = spread(class_recalls(counts), axis=-2)
    languages = {}
    for row, language in enumerate(outcomes.cells.languages):
        groups = {
            group: GroupFigures(
                count=sizes[row, column], **dict(zip(RATES, map(number, rates[row, column]), strict=True))
            )
            for column, group in enumerate(outcomes.cells.groups)
            if sizes[row, column]
        }
        languages[language] = LanguageFigures(
            **{name: number(values[row]) for name, values in figures.items()},
            count=sizes[row].sum(),
            unknown_group=sizes[row, -1],
            groups=groups,
            recall_gaps=dict(zip(outcomes.classes, map(number, recall_gaps[row, :-1]), strict=True)),
        )
    gaps = figures["gap"]
    worst = None if np.isnan(gaps).all() else int(np.nanargmax(gaps))
    overall = {
        name: number(over_languages(values, measure if name == "gap" else name)) for name, values in figures.items()
    }
    return Metrics(
        **overall,
        scored_by=score,
        measure=measure,
        class_mix=outcomes.class_mix,
        observed=as_observed(outcomes),
        behind=group_behind(outcomes),
        too_small=outcomes.too_small,
        unweighed=outcomes.unweighed(),
        count=len(outcomes.label),
        worst_language=None if worst is None else outcomes.cells.languages[worst],
        worst_language_gap=None if worst is None else gaps[worst],
        worst_recall_gap=number(np.fmax.reduce(recall_gaps, axis=None)),
        languages=languages,
    )


def languages_with_a_gap(cells: Cells, labels: Sequence[str], measure: str = "avg_gap") -> list[str]:
    """Return the languages in which a built-in measure is defined, whatever a model answers."""
    if not labels:
        return []
    gaps = language_figure(Outcomes.of(cells, labels, labels).counts(), measure)
    return [language for language, gap in zip(cells.languages, gaps, strict=True) if not np.isnan(gap)]


def guessing_wf1(cells: Cells, labels: Sequence[str], score: str = "wf1", class_mix: str = "observed") -> float:
    """Return the score of a model that ignores its input.

    Such a model gives the commonest class, or draws by the class shares.
    """
    true = Outcomes.of(cells, labels, labels, class_mix).counts()[0].sum(axis=1)
    shares = ratio(true, true.sum(axis=1, keepdims=True))
    top = shares.max(axis=1)
    if score == "wf1":
        return 100 * float(max(defined_mean(2 * top**2 / (1 + top)), defined_mean((shares**2).sum(axis=1))))
    return 100 * float(defined_mean(top if score == "acc" else 1 / (true > 0).sum(axis=1)))
