"""Transcribes clips with Whisper's own decoder, for a model that reads words and was given none."""

import contextlib
import functools
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from raysearch.atomic_files import write_atomically
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features.cache import cache_root
from raysearch.features.decoded import read_clip
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.loading import load_config, load_part, load_weights
from raysearch.model.sources.hub import Source
from raysearch.progress import OnProgress

FORMAT = 1  # raise it with any change to what is transcribed
# Whisper can repeat a phrase without end. Nobody speaks faster than this.
_TOKENS_A_SECOND = 10
_SPARE_TOKENS = 10


class Transcriber:
    """Loads Whisper when it is first needed. `language` is a code such as `en`, or None to have it detected."""

    def __init__(self, source: Source, language: str | None, device: torch.device) -> None:
        self._source = source
        self._language = language
        self._device = device

    @functools.cached_property
    def _whisper(self) -> tuple[Any, Any]:
        source = self._source
        if load_config(source, "model.encoder").model_type != "whisper":
            raise UserError(
                f"This model reads words, and {source.name} is no Whisper, so it cannot make a missing transcript. "
                "Give one for every clip, and no clip of over 30 s. `raysearch transcribe` adds them to a manifest."
            )
        processor = load_part(transformers.WhisperProcessor, source)
        model = load_weights(transformers.WhisperForConditionalGeneration, source, dtype=torch.float32)
        return processor, model.to(self._device).eval()

    def transcribe(self, samples: np.ndarray, language: str | None = None) -> str:
        """Return what is said in a clip of at most 30 s. Nothing is cached."""
        processor, model = self._whisper
        options: dict[str, Any] = {"max_new_tokens": _SPARE_TOKENS + _TOKENS_A_SECOND * len(samples) // SAMPLE_RATE}
        if known := getattr(model.generation_config, "lang_to_id", None):  # an English-only Whisper has none
            options["task"] = "transcribe"
            if f"<|{language or self._language}|>" in known:
                options["language"] = language or self._language
        mel = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")["input_features"]
        with torch.inference_mode():
            (ids,) = model.generate(mel.to(self._device), **options)
        return " ".join(processor.decode(ids, skip_special_tokens=True).split())

    def transcripts_of(self, clips: Sequence[Utterance], on_progress: OnProgress) -> list[str]:
        """Return each checked clip's own transcript, or else one that is made now or was made before."""
        transcripts = [clip.transcript for clip in clips]
        lacking = [row for row, text in enumerate(transcripts) if not text]
        for done, row in enumerate(lacking, 1):
            transcripts[row] = self.transcribe_with_cache(clips[row], self._language)
            on_progress("Transcribing", done, len(lacking))
        return transcripts

    def transcribe_with_cache(self, clip: Utterance, language: str | None) -> str:
        """Return the clip's transcript from the cache, or else transcribe it and cache that."""
        path = self._cache_path(clip, language)
        with contextlib.suppress(OSError, ValueError):
            return str(json.loads(path.read_bytes()))
        text = self.transcribe(read_clip(clip), language)
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            write_atomically(path, lambda partial: partial.write_text(json.dumps(text)))
        return text

    @functools.cached_property
    def _weights(self) -> list[str]:
        return list(self._source.fingerprints().values())

    def _cache_path(self, clip: Utterance, language: str | None) -> Path:
        key = hashlib.blake2b(repr((self._weights, language)).encode(), digest_size=8).hexdigest()
        return cache_root() / f"transcripts-{FORMAT}" / key / clip.digest[:2] / f"{clip.digest}.json"
