"""The features of transcripts, from the frozen language model of a probe that reads words."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import transformers

from raysearch.corpus.lines import Words, lines_of
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features.cache import FeatureCache
from raysearch.model.loading import cut_to_layers, load_config, load_part, load_weights
from raysearch.model.portable.word_features import line_ids, pooled_words, shortened
from raysearch.model.transcriber import Transcriber
from raysearch.progress import OnProgress

if TYPE_CHECKING:
    from raysearch.model.backbone import Backbone

# How far into the model the layers lie that are read by default. On MELD's dev lines, later ones add almost nothing.
DEFAULT_DEPTHS = (4 / 15, 2 / 5)
_SORTED_TOGETHER = 256  # lines, among which those of equal length make a batch
_MAX_BATCH = 64


def word_layers(backbone: Backbone) -> list[int]:
    """Return the layers of the language model that the probe reads, counted from 1."""
    depth = load_config(backbone.lm_source, "model.lm").num_hidden_layers
    given = backbone.settings.probe.words_layers
    if given is None:
        return sorted({max(round(share * depth), 1) for share in DEFAULT_DEPTHS})
    layers = [int(number) for number in str(given).split(",")]
    if layers[-1] > depth:
        raise UserError(f"model.probe.words_layers has {layers[-1]}, but {backbone.lm_name} has {depth} layers.")
    return layers


def words_width(backbone: Backbone) -> int:
    """Return how many features of a transcript the backbone's probe reads. It is 0 if it reads no words."""
    if not backbone.reads_words:
        return 0
    return 2 * len(word_layers(backbone)) * load_config(backbone.lm_source, "model.lm").hidden_size


class WordReader:
    """Turns transcripts into features. It loads the language model when it first needs it."""

    def __init__(self, backbone: Backbone, device: torch.device) -> None:
        self._backbone = backbone
        self._device = device
        self.layers = word_layers(backbone)
        self.max_tokens = backbone.settings.max_transcript_tokens
        self.config = cut_to_layers(load_config(backbone.lm_source, "model.lm"), self.layers[-1])

    @functools.cached_property
    def tokenizer(self) -> Any:
        return load_part(transformers.AutoTokenizer, self._backbone.lm_source, split_special_tokens=True)

    @functools.cached_property
    def decoder(self) -> Any:
        source = self._backbone.lm_source
        model = load_weights(transformers.AutoModelForCausalLM, source, config=self.config, dtype=self._backbone.dtype)
        return model.base_model.to(self._device).eval()

    def features(self, transcripts: Sequence[str]) -> list[np.ndarray]:
        """Return each transcript's features [2, layers x width]. Nothing is cached."""
        ids = [line_ids(self.tokenizer, shortened(self.tokenizer, text, self.max_tokens)) for text in transcripts]
        by_row: dict[int, np.ndarray] = {}
        by_length = sorted(range(len(ids)), key=lambda row: len(ids[row]))
        for _, equally_long in itertools.groupby(by_length, key=lambda row: len(ids[row])):
            while rows := list(itertools.islice(equally_long, _MAX_BATCH)):
                with torch.inference_mode():
                    pooled = pooled_words(self.decoder, [ids[row] for row in rows], self.layers)
                by_row.update(zip(rows, pooled.cpu().numpy(), strict=True))
        return [by_row[row] for row in range(len(ids))]

    def _stream(self, transcripts: Iterable[Any]) -> Iterator[np.ndarray]:
        waiting = iter(transcripts)
        while chunk := list(itertools.islice(waiting, _SORTED_TOGETHER)):
            yield from self.features(chunk)

    def cached_features(self, transcripts: Sequence[str], on_progress: OnProgress) -> Words:
        """Return the transcripts with their features, after computing those that the cache lacks."""
        identity = {
            "words": list(self._backbone.lm_source.fingerprints().values()),
            "word_layers": self.layers,
            "max_tokens": self.max_tokens,
            "dtype": self._backbone.settings.dtype,
            "spread": True,  # a probe reads both of a line's vectors
        }
        cache = FeatureCache(identity)
        lines = lines_of(transcripts)

        def text_of(line: Any) -> Any:
            return line.transcript

        def progress(_: str, done: int, total: int) -> None:
            on_progress("Reading transcripts", done, total)

        cache.fill(lines, lambda: self._stream, progress, samples_of=text_of)
        return Words(lines, cache, self.layers)


def words_of(backbone: Backbone, clips: Sequence[Utterance], device: torch.device, on_progress: OnProgress) -> Words:
    """Return what is said in each window, with its features. A window without a transcript is transcribed."""
    transcripts = transcriber_for(backbone, device).transcripts_of(clips, on_progress)
    return WordReader(backbone, device).cached_features(transcripts, on_progress)


def transcriber_for(backbone: Backbone, device: torch.device) -> Transcriber:
    return Transcriber(backbone.encoder_source, backbone.settings.probe.words_language, device)
