"""What a test split could confirm, said before any training."""

from collections.abc import Sequence

from raysearch.config.sections import Data
from raysearch.corpus.utterances import Utterance, cells_of, unseen
from raysearch.fairness.intervals import smallest_confirmable_gap
from raysearch.fairness.resampling import too_many_counts
from raysearch.fairness.speakers import Lack, lacking_speakers
from raysearch.results.split_metrics import speakers_and_lines


def lacks_of_the_test_split(utterances: Sequence[Utterance], data: Data) -> list[Lack]:
    test = unseen(utterances)
    return lacking_speakers(cells_of(utterances, data), cells_of(test, data), [u.speaker for u in test]) if test else []


def confirmable_limit(utterances: Sequence[Utterance], data: Data, measure: str, class_mix: str) -> float | None:
    """The limit that would be confirmed half the time for a gapless model; None if none could be."""
    if not (test := unseen(utterances)) or lacks_of_the_test_split(utterances, data):
        return None
    cells, labels = cells_of(test, data), [utterance.label for utterance in test]
    if too_many_counts(cells, len(set(labels))):
        return None
    return smallest_confirmable_gap(cells, labels, *speakers_and_lines(test), measure, class_mix)
