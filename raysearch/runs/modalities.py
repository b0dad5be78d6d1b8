"""The record of which modality a run's probes use, and of what each modality added."""

from collections.abc import Sequence
from typing import Any, Literal

from raysearch.config.modalities import Modality
from raysearch.config.spec import Spec
from raysearch.corpus.lines import NoWords, why_no_words
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.fairness.intervals import Difference
from raysearch.schema import Record


class ModalityFigures(Record):
    """The figures of the best ERM probe of one modality, out of fold."""

    score: float
    gap: float | None
    groups: dict[str, float]  # W-F1


class Added(Record):
    """What a modality adds to the other one alone."""

    score: Difference
    groups: dict[str, Difference]  # W-F1


class Modalities(Record):
    """The content of `probes/modalities.json`. It is written before the first probe, and holds for all of them."""

    chosen: Modality
    why: NoWords | Literal["asked", "beyond_noise", "within_noise"]
    settings: dict[str, Any] = {}  # that every probe has
    lm_layers: int = 0  # how deep the probes read into the language model
    clips: int = 0  # that the figures are from
    figures: dict[Modality, ModalityFigures] = {}
    added: dict[Modality, Added] = {}


def reason_to_skip_words(spec: Spec, utterances: Sequence[Utterance]) -> NoWords | None:
    """Return why a search that offers words does not try them on these utterances, or None if it does.

    Raises UserError if the spec leaves no other modality, and there are no transcripts.
    """
    reason = why_no_words(utterances)
    if "speech" in spec.probes.modalities:
        return reason
    if reason == "no_transcripts":
        raise UserError(
            "probes.modalities needs words, but the manifest has no transcripts. `raysearch transcribe` adds them."
        )
    return None


def tries_words(spec: Spec, utterances: Sequence[Utterance]) -> bool:
    """Return whether a search of this spec will read the transcripts of these utterances."""
    return spec.model.reads_words or (spec.offers_words and reason_to_skip_words(spec, utterances) is None)
