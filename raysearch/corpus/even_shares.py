"""Whether the corrections for skew have anything to correct."""

from collections.abc import Sequence

from raysearch.config.sections import Data
from raysearch.corpus.folds import REFIT, fold_numbers, splits_for_fold
from raysearch.corpus.utterances import Utterance, cells_of, in_split
from raysearch.fairness.cells import code
from raysearch.objectives.skew import is_even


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
