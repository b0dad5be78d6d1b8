"""`Backbone`, the interface through which the rest of the project uses a model.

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


@dataclass(frozen=True)
class Task:
    """The question that a model is asked, and the one token by which each label is scored."""

    labels: list[str]
    answers: list[str]  # how the model spells each label
    token_ids: list[int]  # the first token of each answer
    question: str


@dataclass(frozen=True)
class Parts:
    """A loaded model. `root` holds every module, and names the weights."""

    root: nn.Module
    encoder: nn.Module | None  # None if cached features are used instead
    projector: nn.Module
    decoder: Any  # the language model without its head; None if the head reads the projector
    head: nn.Linear


@dataclass(frozen=True)
class Prompt:
    """The token ids on each side of the audio."""

    before: Sequence[int]
    after: Sequence[int]


class Backbone(ABC):
    """How to load one kind of model, how it encodes audio, and how it is prompted.

    A subclass's constructor takes the spec's `model` section alone. `raysearch.testing.BackboneContract` tests it.

    Attributes:
        adapted_module: The name of the module in `Parts.root` that the PEFT adapter is loaded onto. It is empty for
            the root itself.
        lora_targets: PEFT's `target_modules` within that module, unless `model.lora.targets` is set.
        encoder_module: The name of the encoder in `Parts.root`.
        projector_module: The name of the projector in `Parts.root`.
        label_prefixes: What may stand between the prompt and the label, such as a space, in order of preference.
        encoder_targets: A pattern for the encoder's layers that get LoRA when the encoder is trained.
        hears_as_published: Whether the projector is pretrained. If not, it starts at random, and the backbone is of
            no use without an adapter.
        encodes_in_batches: Whether `encode` calls each layer once for the whole batch. Ranks that shard the
            encoder's weights need that.
        writes: Whether there is a language model.
        keeps_spread: Whether `encode` adds a last token with the standard deviation over the clip. Only a probe
            reads that token.
        window_frames: The most mel frames that the encoder takes at once.
        labels: The run's labels. They are set after construction.
        window_lengths: The typical and the longest length of the training clips, in seconds. A merged export cuts
            long recordings by them.
    """

    adapted_module: ClassVar[str]
    lora_targets: ClassVar[str]
    encoder_module: ClassVar[str]
    projector_module: ClassVar[str]
    label_prefixes: ClassVar[tuple[str, ...]]
    encoder_targets = r"layers\.\d+\.(self_attn\.(q|k|v|out)_proj|fc1|fc2)"
    hears_as_published = True
    encodes_in_batches = True
    writes = True
    keeps_spread = False
    window_frames = WINDOW_FRAMES
    labels: Sequence[str] = ()
    window_lengths: tuple[float, float] | None = None

    def __init__(self, settings: Model, encoder_name: str, lm_name: str) -> None:
        """Describe a model, without loading it.

        Args:
            settings: The spec's `model` section.
            encoder_name: The folder or the hub name of the model that has the encoder.
            lm_name: The same for the language model. For a speech-LLM, both names are the same.
        """
        self.settings = settings
        self.encoder_name = encoder_name
        self.lm_name = lm_name
        # `raysearch.model.loading` loads from these sources, so that a run keeps to the weights that it began with.
        pins = getattr(settings, "pins", ())  # the same as `runs.pins.pins_of`, which would import pydantic
        self.encoder_source = source_of(encoder_name, pins)
        self.lm_source = source_of(lm_name, pins)
        self.dtype: torch.dtype = getattr(torch, settings.dtype)

    @property
    def trains_projector(self) -> bool:
        """Whether the projector's weights are trained."""
        return self.settings.train_projector

    @property
    def starts_from_head(self) -> bool:
        """Whether training starts from a fitted probe.

        If so, `Parts.root` holds that probe as `linear_head`, and the model's logits are added to the probe's.
        """
        return False

    @property
    def reads_words(self) -> bool:
        """Whether its probe reads each clip's transcript too, with a frozen language model."""
        return False

    @property
    def encoding(self) -> Backbone:
        """The backbone that turns this one's clips into features. It is another one only for a probe."""
        return self

    def check(self) -> None:  # noqa: B027  Most backbones have read all of their configuration by now
        """Raise a `UserError` if a setting does not suit the model. It is called before a run begins."""

    @property
    def window_seconds(self) -> float:
        """The most seconds of audio that the model takes at once."""
        return self.window_frames * HOP / SAMPLE_RATE

    @property
    def feature_width(self) -> int:
        """The width of the features that `encode` returns."""
        with torch.device("meta"):
            projector = self.load(with_encoder=False, weights=False).projector
        return next(layer for layer in projector.modules() if isinstance(layer, nn.Linear)).in_features

    @property
    @abstractmethod
    def tokenizer(self) -> Any:
        """The language model's tokenizer, with the interface of transformers' tokenizers."""

    @abstractmethod
    def load_encoder(self) -> nn.Module:
        """Load the pretrained encoder alone, to fill the feature cache.

        Returns:
            The module that `encode` is given, in `dtype`.
        """

    @abstractmethod
    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        """Load the model, without any adapter.

        Args:
            with_encoder: Whether to include the encoder. It is left out when the features come from the cache.
            weights: Whether to read the weights. If not, the same shapes are built from the configuration alone,
                which the caller does on the meta device.

        Returns:
            The model's parts.
        """

    @abstractmethod
    def encode(self, encoder: Any, clips: Sequence[np.ndarray]) -> list[Tensor]:
        """Turn audio into features. A clip's features must not depend on the other clips.

        Args:
            encoder: What `load_encoder` returned, or `Parts.encoder`.
            clips: The samples of each clip, in mono at 16 kHz.

        Returns:
            For each clip, its features [tokens, width], as the projector takes them.
        """

    @abstractmethod
    def audio_tokens(self, samples: int) -> int:
        """Count a clip's tokens without encoding it.

        Args:
            samples: The clip's length, in samples at 16 kHz.

        Returns:
            The number of tokens that `encode` gives for such a clip.
        """

    @abstractmethod
    def prompt(self, question: str, transcript: str | None) -> Prompt:
        """Build the prompt around one clip's audio.

        Args:
            question: The text that the method `question` returned.
            transcript: What is said in the clip, or None if the model is to have the audio alone.

        Returns:
            The token ids before and after the audio. The answer is read at the last of them.
        """

    @abstractmethod
    def written_prompt(self, text: str) -> list[int]:
        """Build a prompt with no audio.

        Args:
            text: The user's turn.

        Returns:
            The prompt's token ids, up to where the model's reply begins.
        """

    @property
    def stop_ids(self) -> set[int]:
        """The ids of the tokens that end a generated reply."""
        return {self.tokenizer.eos_token_id}

    def question(self, options: Sequence[str], by_letter: bool) -> str:
        """Word the question that asks for a label.

        Args:
            options: The possible answers, as they are to be shown.
            by_letter: Whether the model answers with a letter, since the labels have no distinct first tokens.

        Returns:
            The question, which begins with `model.prompt` if that is set.
        """
        opening = self.settings.prompt or "Which emotion does the speaker express?"
        answer_kind = "letter" if by_letter else "word"
        return f"{opening} Answer with one {answer_kind}: {', '.join(options)}."

    def text_ids(self, text: str) -> list[int]:
        """Return the token ids of `text`, with no special tokens added."""
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def encoder_identity(self) -> dict[str, Any]:
        """Return everything that a clip's features depend on, as values that JSON can hold. It keys the feature cache.

        A subclass must add any setting of its own that changes what `encode` returns.
        """
        name = self.settings.backbone
        weights = list(self.encoder_source.fingerprints().values())
        identity: dict[str, Any] = {"backbone": name, "weights": weights, "dtype": self.settings.dtype}
        if user_code.is_import_path(name):
            identity["code"] = user_code.digest_in_use(name)
        return identity

    def for_the_projector(self, features: Tensor) -> Tensor:
        """Return one clip's `features` [tokens, width] without the token that only a probe reads."""
        return features[:-1] if self.keeps_spread else features

    def feature_statistics(self, features: Tensor) -> dict[str, Tensor]:
        """Compute what a projector that starts at random standardises its input by.

        Args:
            features: The features [tokens, width] of a sample of the training clips.

        Returns:
            The values of the projector's buffers, by name. By default there are none.
        """
        return {}

    def load_whole(self) -> Parts:
        """Load and return the model with every part that `save_whole` needs."""
        return self.load(with_encoder=True)

    def save_whole(self, parts: Parts, task: Task, folder: Path) -> None:
        """Save a merged model that transformers can load without raysearch.

        Args:
            parts: What `load_whole` returned, with the adapter already merged into it.
            task: The labels, and how the model is asked for them.
            folder: Where the files are written.

        Raises:
            UserError: Unless a subclass overrides this method.
        """
        raise UserError(f"{self.settings.backbone} has no save_whole, so it can be exported only as an adapter.")

    def mel_frames(self, samples: int) -> int:
        """Return how many mel frames the encoder attends to in a clip of that many `samples`. The rest is padding."""
        return min(-(-samples // HOP), self.window_frames)

    def mels(self, encoder: nn.Module, clips: Sequence[np.ndarray]) -> tuple[Tensor, list[int]]:
        """Compute the log-mel input of a Whisper-style encoder, without padding every clip to the whole window.

        Args:
            encoder: The encoder, on whose device the result is put.
            clips: The samples of each clip, in mono at 16 kHz.

        Returns:
            A tensor [clips, bins, frames], and each clip's `mel_frames`. A clip's frames are the first ones of the
            window that the model's own processor would give.
        """
        frames = [self.mel_frames(len(samples)) for samples in clips]
        mels = []
        for samples, count in zip(clips, frames, strict=True):
            kept = min(count + CONVOLUTION_MARGIN, self.window_frames)
            padded = min(kept + CONVOLUTION_MARGIN, self.window_frames) * HOP  # the last frames look ahead too
            mel = self.feature_extractor(samples, sampling_rate=SAMPLE_RATE, max_length=padded, return_tensors="pt")
            mels.append(mel["input_features"][0, :, :kept].T)
        batch = nn.utils.rnn.pad_sequence(mels, batch_first=True).transpose(1, 2)
        return batch.to(next(encoder.parameters()).device), frames

    @functools.cached_property
    def feature_extractor(self) -> Any:
        """The encoder's feature extractor, from transformers. By default it is Whisper's."""
        return load_part(transformers.WhisperFeatureExtractor, self.encoder_source)
