"""What a test split could confirm, said before any training."""

from collections.abc import Sequence

from raysearch.config.sections import Data
from raysearch.corpus.utterances import Utterance, cells_of, unseen
from raysearch.fairness.intervals import smallest_confirmable_gap
from raysearch.fairness.resampling import too_many_counts
from raysearch.fairness.speakers import Lack, lacking_speakers
from raysearch.results.split_metrics import speakers_and_lines


def cells_lacking_speakers(utterances: Sequence[Utterance], data: Data) -> list[Lack]:
    """Return the cells of the test split that have too few speakers for a claim about groups."""
    test = unseen(utterances)
    if not test:
        return []
    speakers = [utterance.speaker for utterance in test]
    return lacking_speakers(cells_of(utterances, data), cells_of(test, data), speakers)


def confirmable_limit(utterances: Sequence[Utterance], data: Data, measure: str, class_mix: str) -> float | None:
    """Return the limit that a model with no true gap would pass half the time, or None if none could."""
    test = unseen(utterances)
    if not test or cells_lacking_speakers(utterances, data):
        return None
    cells = cells_of(test, data)
    labels = [utterance.label for utterance in test]
    if too_many_counts(cells, len(set(labels))):
        return None
    return smallest_confirmable_gap(cells, labels, *speakers_and_lines(test), measure, class_mix)
