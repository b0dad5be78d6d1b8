"""A manifest's rows, answered as `predict` would answer them."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysearch.collector import collector_paused
from raysearch.config.spec import Spec
from raysearch.corpus.predictions import answers_table
from raysearch.corpus.utterances import Utterance
from raysearch.errors import some
from raysearch.features.decoded import ClipUnavailable
from raysearch.scoring.model_host import Scoring


@dataclass(frozen=True)
class Evaluated:
    table: pa.Table  # a clip that was turned away has an empty prediction, which is no label and so is wrong
    turned_away: dict[str, int]  # by group
    notes: list[str]


def evaluated(
    scoring: Scoring, spec: Spec, labels: list[str], utterances: Sequence[Utterance], adapter: dict[str, bytes] | None
) -> Evaluated:
    """Work for a `ModelHost`. Plain clips go through the feature cache, and other recordings are heard anew."""
    with collector_paused():
        from raysearch.scoring.listening import Listener
        from raysearch.training.inference import Scorer

    scorer = Scorer(spec, labels, scoring.on_progress)
    listener = Listener(spec, scorer.backbone.window_seconds, scoring.on_progress)
    clips = {row: own for row, own in enumerate(utterances) if own.digest and own.seconds < listener.window}
    others = {row: own for row, own in enumerate(utterances) if row not in clips}
    scores, is_refused = np.zeros((len(utterances), len(labels))), np.zeros(len(utterances), dtype=bool)
    if clips:
        scores[list(clips)] = scorer.scores(scorer.examples(list(clips.values())), adapter)
        is_refused[list(clips)] = listener.lack_speech(list(clips.values()))
    answers = listener.answers(list(others.values()), functools.partial(scorer.scores_of_samples, adapter=adapter))
    for (row, own), answer in zip(others.items(), answers, strict=True):
        if not answer.is_read:
            raise ClipUnavailable(f"{own.place} is {answer.problem}. Mend it, or take it out of the manifest.")
        scores[row], is_refused[row] = answer.scores if answer.segments else 0, not answer.segments
    scores[is_refused] = np.nan

    table = answers_table(utterances, labels, scores)
    predictions = pa.array(np.where(is_refused, "", table["prediction"].to_pylist()).tolist())
    table = table.set_column(table.column_names.index("prediction"), "prediction", predictions)
    refused = [utterances[row] for row in np.flatnonzero(is_refused)]
    by_group, notes = dict(sorted(Counter(own.key(spec.data.group) or "unknown" for own in refused).items())), []
    if refused:
        tally = ", ".join(f"{count} {group}" for group, count in by_group.items())
        notes.append(
            f"{len(refused)} clip(s) have no speech, so they get no label and count as wrong ({tally}): "
            f"{some([own.place for own in refused], 3)}."
            + " If the model is for other sounds, add --set data.speech_only=false."
            * spec.data.speech_only
        )
    if cut := sum(len(answer.segments) > 1 for answer in answers):
        notes.append(f"{cut} recording(s) are longer than {listener.window:g} s, and were heard whole, in stretches.")
    return Evaluated(table, by_group, notes)
