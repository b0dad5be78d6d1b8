"""What the rest of the project knows of a model.

Every backbone is the same chain: samples -> encoder -> features -> projector -> tokens in a prompt -> language model
-> logits of the answer. A `Backbone` describes that chain without holding any weights.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from raysearch import user_code
from raysearch.errors import UserError
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.loading import load_part
from raysearch.model.sources.hub import source_of

if TYPE_CHECKING:
    from raysearch.config.sections import Model


HOP = 160  # samples per mel frame
WINDOW_FRAMES = 3000  # 30 s
CONVOLUTION_MARGIN = 4  # frames past a clip's end that the encoder's convolutions still read


# JOINED: The question that a model is asked, and the one token by which each label is scored.


@dataclass(frozen=True)
class Task:
    labels: list[str]
    answers: list[str]  # how the model spells each label
    token_ids: list[int]  # the first token of each answer
    question: str


@dataclass(frozen=True)
class Parts:
    """A loaded model. `root` holds every module, and names the weights."""

    root: nn.Module
    encoder: nn.Module | None  # None where cached features stand in for it
    projector: nn.Module
    decoder: Any  # the language model without its head; None if the head reads the projector
    head: nn.Linear


@dataclass(frozen=True)
class Prompt:
    """The token ids on each side of the audio."""

    before: Sequence[int]
    after: Sequence[int]


class Backbone(ABC):
    adapted_module: ClassVar[str]  # the part of `Parts.root` that the PEFT adapter is loaded onto
    lora_targets: ClassVar[str]  # within that part
    encoder_module: ClassVar[str]
    projector_module: ClassVar[str]
    label_prefixes: ClassVar[tuple[str, ...]]  # what may stand between the prompt and the label
    encoder_targets = r"layers\.\d+\.(self_attn\.(q|k|v|out)_proj|fc1|fc2)"  # for LoRA, within the encoder
    hears_as_published = True  # if not, the projector starts at random, and the backbone is of no use without adapter
    encodes_in_batches = True  # with one call of each layer, as ranks that share the encoder's weights must
    writes = True  # if not, there is no language model
    keeps_spread = False  # if so, `encode` adds a last token for the linear head alone: the deviation over the clip
    window_frames = WINDOW_FRAMES
    labels: Sequence[str] = ()
    window_lengths: tuple[float, float] | None = None  # of its training, which a whole export keeps to

    def __init__(self, settings: Model, encoder_name: str, lm_name: str) -> None:
        self.settings = settings
        self.encoder_name, self.lm_name = encoder_name, lm_name
        # What `raysearch.model.loading` loads from, so that a run keeps to the weights that it began with.
        pins = getattr(settings, "pins", ())  # as `runs.pins.pins_of`, which needs pydantic
        self.encoder_source, self.lm_source = source_of(encoder_name, pins), source_of(lm_name, pins)
        self.dtype: torch.dtype = getattr(torch, settings.dtype)

    @property
    def trains_projector(self) -> bool:
        return self.settings.train_projector

    @property
    def starts_from_head(self) -> bool:
        """If so, `Parts.root` has a `linear_head`, to whose logits the model's own are added."""
        return False

    @property
    def encoding(self) -> Backbone:
        """The backbone that turns this one's clips into features."""
        return self

    def check(self) -> None:  # noqa: B027  Most backbones have read all of their configuration by now
        """Raise, before a run begins, for a setting that does not suit the model."""

    @property
    def window_seconds(self) -> float:
        """The most of a clip that it hears."""
        return self.window_frames * HOP / SAMPLE_RATE

    @property
    def feature_width(self) -> int:
        """Of what `encode` returns."""
        with torch.device("meta"):
            projector = self.load(with_encoder=False, weights=False).projector
        return next(layer for layer in projector.modules() if isinstance(layer, nn.Linear)).in_features

    @property
    @abstractmethod
    def tokenizer(self) -> Any: ...

    @abstractmethod
    def load_encoder(self) -> nn.Module:
        """The encoder alone, to fill the cache."""

    @abstractmethod
    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        """Without `weights` it is built from the configuration, for the meta device."""

    @abstractmethod
    def encode(self, encoder: Any, clips: Sequence[np.ndarray]) -> list[Tensor]:
        """From 16 kHz samples to each clip's features [tokens, width]."""

    @abstractmethod
    def audio_tokens(self, samples: int) -> int:
        """How many tokens a clip becomes."""

    @abstractmethod
    def prompt(self, question: str, transcript: str | None) -> Prompt: ...

    @abstractmethod
    def written_prompt(self, text: str) -> list[int]:
        """A turn of text alone, with no audio."""

    @property
    def stop_ids(self) -> set[int]:
        return {self.tokenizer.eos_token_id}

    def question(self, options: Sequence[str], by_letter: bool) -> str:
        ask = self.settings.prompt or "Which emotion does the speaker express?"
        return f"{ask} Answer with one {'letter' if by_letter else 'word'}: {', '.join(options)}."

    def text_ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def encoder_identity(self) -> dict[str, Any]:
        """All that a clip's features depend on."""
        weights = list(self.encoder_source.fingerprints().values())
        name = self.settings.backbone
        code = {"code": user_code.digest_in_use(name)} if user_code.is_import_path(name) else {}
        return {"backbone": name, "weights": weights, "dtype": self.settings.dtype} | code

    def for_the_projector(self, features: Tensor) -> Tensor:
        return features[:-1] if self.keeps_spread else features

    def feature_statistics(self, features: Tensor) -> dict[str, Tensor]:
        """The buffers of a projector that starts at random, from [tokens, width] of training clips."""
        return {}

    def load_whole(self) -> Parts:
        """With all that `save_whole` needs."""
        return self.load(with_encoder=True)

    def save_whole(self, parts: Parts, task: Task, folder: Path) -> None:
        """As a model that transformers loads by itself. The adapter is already merged into `parts`."""
        raise UserError(f"{self.settings.backbone} has no save_whole, so it can be exported only as an adapter.")

    def mel_frames(self, samples: int) -> int:
        """The frames of a clip that count; the rest is padding."""
        return min(-(-samples // HOP), self.window_frames)

    def mels(self, encoder: nn.Module, clips: Sequence[np.ndarray]) -> tuple[Tensor, list[int]]:
        """[clips, bins, frames], each the start of what the processor's window would hold; and their lengths."""
        frames, mels = [self.mel_frames(len(samples)) for samples in clips], []
        for samples, count in zip(clips, frames, strict=True):
            kept = min(count + CONVOLUTION_MARGIN, self.window_frames)
            padded = min(kept + CONVOLUTION_MARGIN, self.window_frames) * HOP  # the last frames look ahead too
            mel = self.feature_extractor(samples, sampling_rate=SAMPLE_RATE, max_length=padded, return_tensors="pt")
            mels.append(mel["input_features"][0, :, :kept].T)
        batch = nn.utils.rnn.pad_sequence(mels, batch_first=True).transpose(1, 2)
        return batch.to(next(encoder.parameters()).device), frames

    @functools.cached_property
    def feature_extractor(self) -> Any:
        return load_part(transformers.WhisperFeatureExtractor, self.encoder_source)
