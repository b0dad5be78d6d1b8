"""How far the emotion can be guessed from the group in train. A model learns that as readily as it learns to hear."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from raysearch.config.sections import Data
from raysearch.corpus.folds import REFIT, fold_numbers, splits_for_fold
from raysearch.corpus.utterances import NO_LANGUAGE, Utterance, cells_of, in_split
from raysearch.fairness.cells import code
from raysearch.objectives.skew import is_even
from raysearch.schema import Record

NOTABLE = 0.1  # of Cramér's V


class LabelSkew(Record):
    """Of the language in which it is strongest."""

    language: str
    cramers_v: float  # 0 if every group shows the emotions equally often, and 1 if the group gives the emotion away
    p_value: float
    label: str  # whose shares differ most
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
    """None if no language has two groups and two labels."""
    if not (train := in_split(utterances, "train")):
        return None
    cells, labels, found = cells_of(train, data), sorted({u.label for u in train}), []
    counts = cells.label_counts(code([u.label for u in train], labels), len(labels))[:, :-1]
    for language, table in zip(cells.languages, counts, strict=True):
        rows, columns = np.flatnonzero(table.any(axis=1)), np.flatnonzero(table.any(axis=0))
        if (fewer := min(len(rows), len(columns))) < 2:
            continue
        table = table[np.ix_(rows, columns)]
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
        chi_square, shares = (np.square(table - expected) / expected).sum(), table / table.sum(axis=1, keepdims=True)
        widest = np.ptp(shares, axis=0).argmax()
        found.append(
            LabelSkew(
                language=language,
                cramers_v=np.sqrt(chi_square / table.sum() / (fewer - 1)),
                p_value=special.chdtrc((len(rows) - 1) * (len(columns) - 1), chi_square),
                label=labels[columns[widest]],
                shares={cells.groups[row]: 100 * share for row, share in zip(rows, shares[:, widest], strict=True)},
            )
        )
    return max(found, key=lambda skew: (skew.is_notable, skew.cramers_v), default=None)


# JOINED: Whether the corrections for skew have anything to correct.


def has_even_shares(utterances: Sequence[Utterance], data: Data) -> bool:
    """In the training split, or with folds, in that of each."""
    labels = sorted({*(data.labels or ()), *(utterance.label for utterance in utterances)})

    def in_train(own: Sequence[Utterance]) -> bool:
        train = in_split(own, "train")
        targets = code([utterance.label for utterance in train], labels)
        return bool(train) and is_even(cells_of(train, data).label_counts(targets, len(labels)))

    if folds := fold_numbers(utterances):
        return all(in_train(splits_for_fold(utterances, fold, data)) for fold in (*folds, REFIT))
    return in_train(utterances)
