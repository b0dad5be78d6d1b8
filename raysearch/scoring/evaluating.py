"""What `evaluate` says of how a manifest's rows were heard."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa

from raysearch.config.sections import Data
from raysearch.corpus.utterances import Utterance
from raysearch.errors import some


def turned_away(utterances: Sequence[Utterance], predictions: pa.Table) -> list[Utterance]:
    """Those that have no speech. Their prediction is empty, which is no label and so is wrong."""
    answers = predictions["prediction"].to_pylist()
    return [utterance for utterance, answer in zip(utterances, answers, strict=True) if not answer]


def count_by_group(utterances: Sequence[Utterance], data: Data) -> dict[str, int]:
    counts = Counter(utterance.key(data.group) or "unknown" for utterance in utterances)
    return dict(sorted(counts.items()))


def hearing_notes(utterances: Sequence[Utterance], refused: Sequence[Utterance], data: Data) -> list[str]:
    notes = []
    if refused:
        tally = ", ".join(f"{count} {group}" for group, count in count_by_group(refused, data).items())
        places = some([utterance.place for utterance in refused], 3)
        note = f"{len(refused)} clip(s) have no speech, so they get no label and count as wrong ({tally}): {places}."
        if data.speech_only:
            note += " If the model is for other sounds, add --set data.speech_only=false."
        notes.append(note)
    longest = data.window_lengths[1]
    if count := sum(utterance.seconds > longest for utterance in utterances):
        notes.append(f"{count} recording(s) are longer than {longest:g} s, and were heard whole, in windows.")
    return notes
