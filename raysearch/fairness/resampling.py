"""Resamples of an evaluation set: by speaker where there are enough, else by utterance."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from raysearch.errors import UserError
from raysearch.fairness.cells import Cells
from raysearch.fairness.metrics import Outcomes
from raysearch.fairness.speakers import MIN_EFFECTIVE_SPEAKERS, effective_number
from raysearch.schema import Record

RESAMPLES = 1000
MAX_COUNTS = 20_000  # of cells times labels
_ALL_COUNTS = 2_000_000  # of all resamples together; a large table gets fewer
_BLOCK = 2**23  # resamples times units that are held at once
_TALLY_BLOCK = 2**20  # resamples times counts that are weighed at once


def too_many_counts(cells: Cells, classes: int) -> str | None:
    """Return an error message if the table of counts is too large to resample, or else None."""
    languages, groups = cells.shape
    counts = languages * groups * (classes + 1)
    if counts <= MAX_COUNTS:
        return None
    return (
        f"{groups - 1} groups in {languages} strata with {classes} labels are {counts:,} counts, and intervals "
        f"are limited to {MAX_COUNTS:,}. Merge groups or labels."
    )


def _numbered(keys: Sequence[object]) -> np.ndarray:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _few_at_a_time(resamples: np.ndarray, outcomes: Outcomes) -> Iterator[np.ndarray]:
    """Yield slices of [units, resamples], to bound memory.

    At an equal class mix, a tally is larger than the counts that it gives.
    """
    width = max(_TALLY_BLOCK // int(np.prod(outcomes.shape)), 1)
    for start in range(0, resamples.shape[1], width):
        yield resamples[:, start : start + width]


class Resampling(Record):
    unit: str
    resamples: int
    note: str | None


class Resampler:
    """The same resamples for every model on one set, so that two models can be compared in pairs.

    A unit is a speaker, or an utterance with its translations. Units are drawn within strata, so that no
    resample lacks a group.
    """

    def __init__(
        self,
        cells: Cells,
        label: np.ndarray,
        speakers: Sequence[str],
        lines: Sequence[str],
        resamples: int = RESAMPLES,
        seed: int = 0,
    ) -> None:
        classes = int(label.max(initial=0)) + 1
        if refusal := too_many_counts(cells, classes):
            raise UserError(refusal)
        counts = int(np.prod(cells.shape)) * (classes + 1)
        self.resamples = min(resamples, max(_ALL_COUNTS // counts, 200))
        self._seed = seed

        cell = cells.index
        speaker = _numbered(speakers)  # an unknown speaker counts as one
        known = [cell == value for value in np.unique(cell[cells.group < len(cells.groups)])]
        self.fewest_speakers = min((effective_number(np.bincount(speaker[rows])) for rows in known), default=0.0)
        self.by_speaker = self.fewest_speakers >= MIN_EFFECTIVE_SPEAKERS - 1e-9

        # `_unit` has an entry for each utterance. `_group`, `_languages` and `_class` have one for each unit.
        names = speakers if self.by_speaker else [line or row for row, line in enumerate(lines)]
        self._unit = _numbered(list(zip(names, cells.group.tolist(), strict=True)))
        first = np.unique(self._unit, return_index=True)[1]
        self._group = cells.group[first]
        self._unknown_group = len(cells.groups)
        spoken = np.zeros((len(first), len(cells.languages)), dtype=bool)
        spoken[self._unit, cells.language] = True
        self._languages = np.unique(spoken, axis=0, return_inverse=True)[1].ravel()
        self._class = np.zeros(len(first), dtype=np.int64) if self.by_speaker else label[first]
        # As for two samples: a standard error from few units is itself uncertain.
        units = [effective_number(np.bincount(self._unit[rows])) for rows in known]
        self._freedom = max(2 * (min(units, default=1) - 1), 1)

    def quantile(self, level: float) -> float:
        """Return the number of standard errors between an estimate and its one-sided bound."""
        return float(scipy.special.stdtrit(self._freedom, level))

    def group_quantile(self, level: float) -> float:
        """Return `quantile` for one group's figure, which rests on that group's units alone."""
        return float(scipy.special.stdtrit(max(self._freedom / 2, 1), level))

    def describe(self) -> Resampling:
        note = None
        if not self.by_speaker:
            note = (
                f"A cell has fewer than {MIN_EFFECTIVE_SPEAKERS} effective speakers, or none named, so utterances "
                "were resampled: the result holds for these speakers only."
            )
        return Resampling(unit="speaker" if self.by_speaker else "utterance", resamples=self.resamples, note=note)

    def _strata(self, *keys: np.ndarray) -> list[np.ndarray]:
        stratum = np.unique(np.stack(keys, axis=1), axis=0, return_inverse=True)[1].ravel()
        return [np.flatnonzero(stratum == value) for value in range(stratum.max() + 1)]

    def _blocks(self) -> Iterator[tuple[int, np.random.Generator]]:
        size = max(_BLOCK // len(self._group), 1)
        for start in range(0, self.resamples, size):
            yield min(size, self.resamples - start), np.random.default_rng([self._seed, start])

    def _draw_weights(self) -> Iterator[np.ndarray]:
        """Yield blocks of bootstrap weights: [units, resamples].

        Drawing n - 1 of n units and scaling up undoes the bootstrap's bias for small n.
        """
        strata = self._strata(self._languages, self._group)
        for size, random in self._blocks():
            weights = np.ones((len(self._group), size))
            for units in strata:
                n = len(units)
                if n > 1:
                    drawn = random.integers(n, size=(n - 1, size)) * size + np.arange(size)
                    weights[units] = np.bincount(drawn.ravel(), minlength=n * size).reshape(n, size) * n / (n - 1)
            yield weights

    @functools.cached_property
    def _kept_weights(self) -> list[np.ndarray] | None:
        return list(self._draw_weights()) if len(self._group) * self.resamples <= _BLOCK else None

    def _unit_counts(self, outcomes: Outcomes) -> "scipy.sparse.csr_array":
        """Return what each unit adds to the tally: [flattened tally, units]."""
        rows, positions = outcomes.entries()
        shape = (int(np.prod(outcomes.shape)), len(self._group))
        return scipy.sparse.csr_array((np.ones(len(rows)), (positions, self._unit[rows])), shape=shape)

    def bootstrap(self, outcomes: Outcomes) -> np.ndarray:
        """Return the counts of each resample, weighed by that resample's class shares."""
        per_unit = self._unit_counts(outcomes)
        blocks = []
        for weights in self._kept_weights or self._draw_weights():
            for part in _few_at_a_time(weights, outcomes):
                tallies = (per_unit @ part).T.reshape(-1, *outcomes.shape)
                blocks.append(outcomes.weighed(tallies))
        return np.concatenate(blocks)

    def shuffled(self, outcomes: Outcomes) -> np.ndarray:
        """Return the counts with groups shuffled among whole speakers, or within language and true class."""
        kinds, languages, groups, classes = outcomes.shape
        entries = self._unit_counts(outcomes).tocoo()
        place, unit = entries.coords
        ungrouped = (place // (groups * classes) * classes + place % classes, unit)
        shape = (kinds * languages * classes, len(self._group))
        per_unit = scipy.sparse.csr_array((entries.data, ungrouped), shape=shape)
        strata = self._strata(self._languages, self._class, self._group == self._unknown_group)
        blocks = []
        for size, random in self._blocks():
            group = np.repeat(self._group[:, None], size, axis=1)
            for units in strata:
                group[units] = random.permuted(group[units], axis=0)
            for part in _few_at_a_time(group, outcomes):
                by_group = [(per_unit @ (part == index).astype(float)).T for index in range(self._unknown_group + 1)]
                tallies = np.stack([tally.reshape(-1, kinds, languages, classes) for tally in by_group], axis=3)
                blocks.append(outcomes.weighed(tallies))
        return np.concatenate(blocks)
