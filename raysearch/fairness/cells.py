"""Utterances as indices into cells. A cell is one group within one language."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A group is too small to measure if it has fewer utterances than this, and under this share of its language's largest.
FEW_UTTERANCES = 30
SMALL_SHARE = 0.1


def code(values: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Return each value's index in `names`. A value that is not among them gets `len(names)`."""
    position = {name: index for index, name in enumerate(names)}
    return np.fromiter((position.get(value, len(names)) for value in values), np.int64, len(values))


@dataclass(frozen=True)
class Cells:
    """Each utterance's language and group, as indices.

    A table over cells has the shape [languages, groups + 1]. Its last column is the unknown group.
    """

    languages: list[str]
    groups: list[str]
    language: np.ndarray  # [utterances]
    group: np.ndarray  # [utterances]

    @classmethod
    def of(cls, languages: Sequence[str], groups: Sequence[str]) -> "Cells":
        """Build the cells from each utterance's language and group. An empty string is the unknown group."""
        language_names = sorted(set(languages))
        group_names = sorted(set(groups) - {""})
        return cls(language_names, group_names, code(languages, language_names), code(groups, group_names))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.languages), len(self.groups) + 1

    @property
    def index(self) -> np.ndarray:
        """Each utterance's position in a flattened table."""
        return self.language * self.shape[1] + self.group

    def take(self, rows: np.ndarray) -> "Cells":
        return Cells(self.languages, self.groups, self.language[rows], self.group[rows])

    def within_classes(self, label: np.ndarray, labels: int) -> "Cells":
        """Divide each language by the true class. A table then reshapes to [languages, labels, groups + 1]."""
        names = [language for language in self.languages for _ in range(labels)]
        return Cells(names, self.groups, self.language * labels + label, self.group)

    def too_small(self) -> np.ndarray:
        """Return [languages, groups]: whether a cell is so small that a few rows would decide a gap by luck."""
        sizes = self.sums()[:, :-1]
        return (sizes > 0) & (sizes < np.minimum(FEW_UTTERANCES, SMALL_SHARE * sizes.max(axis=1, initial=0))[:, None])

    def measurable(self) -> "Cells":
        """Return a copy in which the utterances of cells that are too small have the unknown group."""
        is_small = np.pad(self.too_small(), ((0, 0), (0, 1)))[self.language, self.group]
        return Cells(self.languages, self.groups, self.language, np.where(is_small, len(self.groups), self.group))

    def name(self, language: int, group: int) -> str:
        if len(self.languages) > 1:
            return f"{self.groups[group]} in {self.languages[language]}"
        return self.groups[group]

    def label_counts(self, label: np.ndarray, labels: int, weights: np.ndarray | None = None) -> np.ndarray:
        """Count the utterances, or sum their `weights`, into [languages, groups + 1, labels]."""
        counts = np.bincount(self.index * labels + label, weights, minlength=np.prod(self.shape) * labels)
        return counts.reshape(*self.shape, -1)

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum of `values` in each cell, or the number of utterances."""
        size = self.shape[0] * self.shape[1]
        return np.bincount(self.index, values, size).astype(np.float64).reshape(self.shape)
