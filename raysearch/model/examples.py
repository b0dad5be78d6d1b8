"""Utterances as a model's input."""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from raysearch.corpus.utterances import Utterance
from raysearch.corpus.windows import Windows
from raysearch.fairness.cells import code
from raysearch.features.cache import FeatureCache
from raysearch.features.decoded import read_clip
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.backbone import Backbone, Prompt, Task
from raysearch.model.encoding import FrozenEncoder, from_cache
from raysearch.model.prompts import prompt_for
from raysearch.model.words import words_of
from raysearch.progress import OnProgress, ignore

# How many bytes of features stay in memory. For small features, opening their files would take a tenth of a step.
HELD_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Batch:
    prompts: list[Prompt]
    features: list[Tensor]  # [tokens, width] each; empty if the model runs its own encoder
    clips: list[np.ndarray]  # samples; empty if there are features
    answer_ids: list[int]
    whole_vocabulary: bool  # whether probabilities are normalised over all tokens, and not only the labels'
    offsets: Tensor | None = None  # [utterances, labels], added to the labels' logits
    words: Tensor | None = None  # [utterances, width]: the transcripts' features, if a probe reads them


class FreshFeatures:
    """Features in memory, used instead of the cache for clips that are scored once. Nothing is written to disk."""

    def __init__(self, encoder: FrozenEncoder, clips: Mapping[str, np.ndarray]) -> None:
        """`clips` maps each clip's digest to its samples."""
        names = sorted(clips, key=lambda name: len(clips[name]))
        self._features = dict(zip(names, encoder(clips[name] for name in names), strict=True))

    def get(self, utterance: Utterance) -> np.ndarray:
        return self._features[utterance.digest]


Features = FeatureCache | FreshFeatures


@dataclass(frozen=True)
class WordsOfWindows:
    """What is said in each window, and how to get the features of the window in a given row."""

    transcripts: Sequence[str]
    features: Callable[[int], np.ndarray]

    def batch(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        return torch.from_numpy(np.stack([self.features(row).ravel() for row in rows]))


def cached_words(
    backbone: Backbone, utterances: Sequence[Utterance], device: torch.device, on_progress: OnProgress = ignore
) -> WordsOfWindows | None:
    """Return the words of the utterances' windows, or None if the backbone's probe reads none."""
    if not backbone.reads_words:
        return None
    words = words_of(backbone, Windows.of(utterances).clips, device, on_progress)
    return WordsOfWindows([line.transcript for line in words.lines], lambda row: words.features.get(words.lines[row]))


def filled_cache(
    backbone: Backbone,
    utterances: Sequence[Utterance],
    device: torch.device,
    on_progress: OnProgress = ignore,
) -> FeatureCache:
    """Return the backbone's feature cache, after encoding those windows of the utterances that it lacks."""
    cache = FeatureCache(backbone.encoder_identity())
    cache.fill(Windows.of(utterances).clips, lambda: FrozenEncoder(backbone, device), on_progress)
    return cache


class Examples:
    """A model's input, with one row for each window of the utterances. Features beyond `HELD_BYTES` stay on disk."""

    def __init__(
        self,
        backbone: Backbone,
        task: Task,
        utterances: Sequence[Utterance],
        cache: Features | None,
        swap: Callable[[Utterance], str] | None = None,
        samples_of: Callable[[Utterance], np.ndarray] = read_clip,
        words: WordsOfWindows | None = None,
        copies: Sequence[Utterance] = (),
    ) -> None:
        """With no `cache`, batches hold samples, which `samples_of` reads. `swap` swaps a transcript's genders.

        A backbone that reads words needs `words`. They take the place of the windows' own transcripts.
        `copies` are the windows' `training_copies`.
        """
        self._words = words
        self.utterances = utterances
        self.task = task
        self._cache = cache
        self._samples_of = samples_of
        self.windows = Windows.of(utterances)
        clips = self.windows.clips
        self._versions = [*clips, *copies]
        if words:
            clips = [replace(clip, transcript=text) for clip, text in zip(clips, words.transcripts, strict=True)]
        self._held: dict[str, Tensor] = {}
        self._capacity = HELD_BYTES
        self._whole_vocabulary = backbone.settings.answer_loss == "vocabulary" or not backbone.writes
        prompt = functools.cache(functools.partial(prompt_for, backbone, task))
        multimodal = backbone.settings.modality == "multimodal"
        prompts = [prompt(clip.transcript if multimodal else "") for clip in clips]

        # This must not refer to `self`, or the clips would stay in memory until the next collection of cycles.
        def swapped_prompt(row: int) -> Prompt:
            return prompt(swap(clips[row])) if swap and multimodal else prompts[row]

        self._prompts = prompts
        self._swapped = swapped_prompt
        self.targets = code([clip.label for clip in clips], task.labels)
        self.lengths = np.array(
            [
                len(text.before) + backbone.audio_tokens(round(clip.seconds * SAMPLE_RATE)) + len(text.after)
                for text, clip in zip(self._prompts, clips, strict=True)
            ]
        )

    def __len__(self) -> int:
        return len(self.windows.clips)

    def _features(self, cache: Features, utterance: Utterance) -> Tensor:
        features = self._held.get(utterance.digest)
        if features is None:
            features = from_cache(cache.get(utterance))
            if features.nbytes <= self._capacity:
                self._held[utterance.digest] = features
                self._capacity -= features.nbytes
        return features

    def batch(
        self, rows: Sequence[int] | np.ndarray, swapped: Container[int] = (), versions: Mapping[int, int] | None = None
    ) -> Batch:
        """Return those rows as a batch. The rows in `swapped` get their transcript with its genders swapped.

        `versions` says, by row, which altered copy is heard, counted from 1. Version 0 is the window as recorded.
        """
        chosen = [self._versions[row + len(self) * (versions[row] if versions else 0)] for row in rows]
        return Batch(
            prompts=[self._swapped(row) if row in swapped else self._prompts[row] for row in rows],
            features=[self._features(self._cache, utterance) for utterance in chosen] if self._cache else [],
            clips=[] if self._cache else [self._samples_of(utterance) for utterance in chosen],
            answer_ids=self.task.token_ids,
            whole_vocabulary=self._whole_vocabulary,
            words=self._words.batch(rows) if self._words else None,
        )
