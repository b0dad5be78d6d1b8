"""What the rest of the project knows of a speech-LLM.

Every backbone is the same chain: samples -> mel -> encoder -> features -> projector -> tokens in a prompt
-> language model -> logits of the answer. A `Backbone` describes that chain without holding any weights.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from raysearch.config.sections import Model
from raysearch.data.audio import SAMPLE_RATE
from raysearch.errors import UserError
from raysearch.model.hub import model_folder, weights_identity

transformers.logging.set_verbosity_error()  # loading a part of a checkpoint is meant, and would list the rest
transformers.logging.disable_progress_bar()

HOP = 160  # samples per mel frame
WINDOW_FRAMES = 3000  # 30 s
CONVOLUTION_MARGIN = 4  # frames past a clip's end that the encoder's convolutions still read


@dataclass(frozen=True)
class Parts:
    """A loaded model. `root` holds every module, and names the weights."""

    root: nn.Module
    encoder: nn.Module | None  # None where cached features stand in for it
    projector: nn.Module
    decoder: Any  # the language model without its head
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

    def __init__(self, settings: Model, encoder_name: str, lm_name: str) -> None:
        self.settings = settings
        self.encoder_name, self.lm_name = encoder_name, lm_name
        self.dtype: torch.dtype = getattr(torch, settings.dtype)

    @property
    def trains_projector(self) -> bool:
        return self.settings.train_projector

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
    def encode(self, encoder: Any, mel: Tensor, frames: Sequence[int]) -> list[Tensor]:
        """From padded mels [clips, bins, frames] to each clip's features [tokens, width]."""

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
        weights = weights_identity(model_folder(self.encoder_name))
        return {"backbone": self.settings.backbone, "weights": weights, "dtype": self.settings.dtype}

    def mel_frames(self, samples: int) -> int:
        """The frames of a clip that count; the rest is padding."""
        return min(-(-samples // HOP), WINDOW_FRAMES)

    def mel(self, samples: np.ndarray) -> Tensor:
        """[bins, frames]: the start of what the processor's 30 s window would hold."""
        kept = min(self.mel_frames(len(samples)) + CONVOLUTION_MARGIN, WINDOW_FRAMES)
        padded = min(kept + CONVOLUTION_MARGIN, WINDOW_FRAMES) * HOP  # the last frames look ahead too
        mel = self._feature_extractor(samples, sampling_rate=SAMPLE_RATE, max_length=padded, return_tensors="pt")
        return mel["input_features"][0, :, :kept]

    @functools.cached_property
    def _feature_extractor(self) -> Any:
        return load_part(transformers.WhisperFeatureExtractor, model_folder(self.encoder_name, weights=False))


def load_part(kind: Any, folder: Path, **options: Any) -> Any:
    try:
        return kind.from_pretrained(str(folder), **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{folder} cannot be loaded as {kind.__name__}: {cause}") from None


def load_weights(kind: Any, name: str, **options: Any) -> Any:
    """transformers fills in missing weights at random and only warns; here that is an error."""
    model, found = load_part(kind, model_folder(name), output_loading_info=True, **options)
    if missing := sorted(found["missing_keys"]):
        raise UserError(f"{name} lacks {len(missing)} weights of {kind.__name__}, such as {missing[0]}.")
    return model


def load_config(name: str, key: str, model_type: str | None = None) -> Any:
    config = load_part(transformers.AutoConfig, model_folder(name, weights=False))
    if model_type and config.model_type != model_type:
        raise UserError(f"{key} is {name}, a {config.model_type} model, but this backbone needs {model_type}.")
    return config
