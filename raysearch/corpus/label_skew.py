"""Label skew: how well the emotion can be guessed from the group alone, in the training split.

A model learns that shortcut as readily as it learns from the audio.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from raysearch.config.sections import Data
from raysearch.corpus.folds import REFIT, fold_numbers, splits_for_fold
from raysearch.corpus.utterances import NO_LANGUAGE, Utterance, cells_of, in_split
from raysearch.fairness.cells import code
from raysearch.objectives.skew import is_even
from raysearch.schema import Record

NOTABLE = 0.1  # the smallest Cramér's V that is reported as a problem


class LabelSkew(Record):
    """The association between group and label, in the language where it is strongest."""

    language: str
    cramers_v: float  # 0 if every group shows the emotions equally often, and 1 if the group gives the emotion away
    p_value: float
    label: str  # the label whose share differs most between the groups
    shares: dict[str, float]  # of that label in each group, in per cent

    @property
    def is_notable(self) -> bool:
        return self.cramers_v >= NOTABLE and self.p_value < 0.01

    def text(self, group: str) -> str:
        scale = f"Cramér's V is {self.cramers_v:.2f}, on a scale from 0 to 1"
        if not self.is_notable:
            return f"In train, {group} says little about the emotion, or no more than chance would ({scale})."
        where = "" if self.language == NO_LANGUAGE else f" in {self.language}"
        low, *_, high = sorted(self.shares, key=self.shares.__getitem__)
        return (
            f"In train, the emotion can partly be guessed from {group} ({scale}). For example, {self.label}{where} is "
            f"{self.shares[high]:.0f}% of the {high} utterances and {self.shares[low]:.0f}% of the {low} ones. Plain "
            "training learns that shortcut. Add the rare combinations to the data, or search "
            "objective.logit_adjustment, as the recommended specs do."
        )


def label_skew(utterances: Sequence[Utterance], data: Data) -> LabelSkew | None:
    """Return the strongest skew in the training split, or None if no language has two groups and two labels."""
    train = in_split(utterances, "train")
    if not train:
        return None
    cells = cells_of(train, data)
    labels = sorted({utterance.label for utterance in train})
    targets = code([utterance.label for utterance in train], labels)
    counts = cells.label_counts(targets, len(labels))[:, :-1]  # [languages, groups, labels], without the unknown group
    skews = []
    for language, table in zip(cells.languages, counts, strict=True):
        rows = np.flatnonzero(table.any(axis=1))
        columns = np.flatnonzero(table.any(axis=0))
        shorter_side = min(len(rows), len(columns))
        if shorter_side < 2:
            continue
        table = table[np.ix_(rows, columns)]
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        chi_square = (np.square(table - expected) / expected).sum()
        shares = table / table.sum(axis=1, keepdims=True)
        widest = np.ptp(shares, axis=0).argmax()
        skews.append(
            LabelSkew(
                language=language,
                cramers_v=np.sqrt(chi_square / table.sum() / (shorter_side - 1)),
                p_value=scipy.special.chdtrc((len(rows) - 1) * (len(columns) - 1), chi_square),
                label=labels[columns[widest]],
                shares={cells.groups[row]: 100 * share for row, share in zip(rows, shares[:, widest], strict=True)},
            )
        )
    return max(skews, key=lambda skew: (skew.is_notable, skew.cramers_v), default=None)


def has_even_shares(utterances: Sequence[Utterance], data: Data) -> bool:
    """Return whether the training split is so even that the corrections for skew have nothing to correct.

    With folds, this must hold for the training split of every fold and of the refit.
    """
    labels = sorted({*(data.labels or ()), *(utterance.label for utterance in utterances)})

    def train_is_even(corpus: Sequence[Utterance]) -> bool:
        train = in_split(corpus, "train")
        targets = code([utterance.label for utterance in train], labels)
        return bool(train) and is_even(cells_of(train, data).label_counts(targets, len(labels)))

    if folds := fold_numbers(utterances):
        return all(train_is_even(splits_for_fold(utterances, fold, data)) for fold in (*folds, REFIT))
    return train_is_even(utterances)
