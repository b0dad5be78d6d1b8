"""Utterances as indices into cells. A cell is one group within one language."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A group is too small to measure if it has fewer utterances than this, and under this share of its language's largest.
FEW_UTTERANCES, SMALL_SHARE = 30, 0.1


def code(values: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Each value's position in `names`; anything else gets `len(names)`."""
    position = {name: index for index, name in enumerate(names)}
    return np.fromiter((position.get(value, len(names)) for value in values), np.int64, len(values))


@dataclass(frozen=True)
class Cells:
    """Tables over cells have shape [languages, groups + 1]; the last column is the unknown group."""

    languages: list[str]
    groups: list[str]
    language: np.ndarray  # [utterances]
    group: np.ndarray  # [utterances]

    @classmethod
    def of(cls, languages: Sequence[str], groups: Sequence[str]) -> "Cells":
        """An empty string is the unknown group."""
        language_names, group_names = sorted(set(languages)), sorted(set(groups) - {""})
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
        """Each language is divided by the true class, so a table reshapes to [languages, labels, groups + 1]."""
        names = [language for language in self.languages for _ in range(labels)]
        return Cells(names, self.groups, self.language * labels + label, self.group)

    def too_small(self) -> np.ndarray:
        """[languages, groups]: where a few rows would decide a gap by their luck."""
        sizes = self.sums()[:, :-1]
        return (sizes > 0) & (sizes < np.minimum(FEW_UTTERANCES, SMALL_SHARE * sizes.max(axis=1, initial=0))[:, None])

    def measurable(self) -> "Cells":
        """With the groups that are too small as unknown."""
        is_small = np.pad(self.too_small(), ((0, 0), (0, 1)))[self.language, self.group]
        return Cells(self.languages, self.groups, self.language, np.where(is_small, len(self.groups), self.group))

    def name(self, language: int, group: int) -> str:
        return self.groups[group] + f" in {self.languages[language]}" * (len(self.languages) > 1)

    def label_counts(self, label: np.ndarray, labels: int, weights: np.ndarray | None = None) -> np.ndarray:
        """[languages, groups + 1, labels]. With `weights`, each utterance counts for that much."""
        counts = np.bincount(self.index * labels + label, weights, minlength=np.prod(self.shape) * labels)
        return counts.reshape(*self.shape, -1)

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum of `values` in each cell, or the number of utterances."""
        size = self.shape[0] * self.shape[1]
        return np.bincount(self.index, values, size).astype(np.float64).reshape(self.shape)
