"""Utterances as a model's input."""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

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
from raysearch.progress import OnProgress, ignore

HELD_BYTES = 32 * 2**20  # where features are this small, opening their files would be a tenth of a step


@dataclass(frozen=True)
class Batch:
    prompts: list[Prompt]
    features: list[Tensor]  # [tokens, width] each; empty if the model runs its own encoder
    clips: list[np.ndarray]  # samples; empty if there are features
    answer_ids: list[int]
    whole_vocabulary: bool  # what the answer's probability is normalised over
    offsets: Tensor | None = None  # [utterances, labels], added to the labels' logits


class FreshFeatures:
    """In place of the cache, for clips that are heard once. Nothing is written."""

    def __init__(self, encoder: FrozenEncoder, clips: Mapping[str, np.ndarray]) -> None:
        """`clips` are the samples of each digest."""
        names = sorted(clips, key=lambda name: len(clips[name]))
        self._features = dict(zip(names, encoder(clips[name] for name in names), strict=True))

    def get(self, utterance: Utterance) -> np.ndarray:
        return self._features[utterance.digest]


Features = FeatureCache | FreshFeatures


def filled_cache(
    backbone: Backbone,
    utterances: Sequence[Utterance],
    device: torch.device,
    on_progress: OnProgress = ignore,
) -> FeatureCache:
    cache = FeatureCache(backbone.encoder_identity())
    cache.fill(Windows.of(utterances).clips, lambda: FrozenEncoder(backbone, device), on_progress)
    return cache


class Examples:
    """A row for each window of the utterances. Features stay on disk, but for a fixed amount."""

    def __init__(
        self,
        backbone: Backbone,
        task: Task,
        utterances: Sequence[Utterance],
        cache: Features | None,
        swap: Callable[[Utterance], str] | None = None,
        samples_of: Callable[[Utterance], np.ndarray] = read_clip,
    ) -> None:
        self.utterances, self.task, self._cache, self._samples_of = utterances, task, cache, samples_of
        self.windows = Windows.of(utterances)
        clips = self.windows.clips
        self._held: dict[str, Tensor] = {}
        self._room = HELD_BYTES
        self._whole_vocabulary = backbone.settings.answer_loss == "vocabulary" or not backbone.writes
        prompt = functools.cache(functools.partial(prompt_for, backbone, task))
        multimodal = backbone.settings.modality == "multimodal"
        self._prompts = prompts = [prompt(clip.transcript if multimodal else "") for clip in clips]
        # It holds no `self`, or the clips would stay in memory until the next collection of cycles.
        self._swapped = lambda row: prompt(swap(clips[row])) if swap and multimodal else prompts[row]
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
            if features.nbytes <= self._room:
                self._held[utterance.digest], self._room = features, self._room - features.nbytes
        return features

    def batch(self, rows: Sequence[int] | np.ndarray, swapped: Container[int] = ()) -> Batch:
        """Rows in `swapped` get their transcript with its genders swapped."""
        chosen = [self.windows.clips[row] for row in rows]
        return Batch(
            prompts=[self._swapped(row) if row in swapped else self._prompts[row] for row in rows],
            features=[self._features(self._cache, utterance) for utterance in chosen] if self._cache else [],
            clips=[] if self._cache else [self._samples_of(utterance) for utterance in chosen],
            answer_ids=self.task.token_ids,
            whole_vocabulary=self._whole_vocabulary,
        )
