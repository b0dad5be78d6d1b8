"""The `composed` backbone: any Whisper encoder, a trained projector and any causal language model."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from raysearch.config.sections import Model
from raysearch.errors import UserError
from raysearch.model.backbone import Backbone, Parts, Prompt, load_config, load_part, load_weights
from raysearch.model.encoding import encoder_states
from raysearch.model.hub import model_folder

OUTPUT_SCALE = 0.2  # brings the projector's first outputs to the size of token embeddings


class Projector(nn.Module):
    """Standardises the features by the training data's statistics, then maps them to the model's width."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, lm_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, lm_width)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) / self.deviation
        return OUTPUT_SCALE * self.linear(standard.to(self.linear.weight.dtype))


class Composed(Backbone):
    adapted_module = "lm"
    lora_targets = "all-linear"
    encoder_module = "encoder"
    projector_module = "projector"
    label_prefixes = (" ", "")

    def __init__(self, settings: Model) -> None:
        super().__init__(settings, settings.encoder, settings.lm)
        self.encoder_config = load_config(settings.encoder, "model.encoder", "whisper")
        self.lm_config = load_config(settings.lm, "model.lm")
        if layers := settings.lm_layers:
            if layers > self.lm_config.num_hidden_layers:
                raise UserError(
                    f"model.lm_layers is {layers}, but {settings.lm} has {self.lm_config.num_hidden_layers} layers."
                )
            self.lm_config.num_hidden_layers = layers
            if "layer_types" in vars(self.lm_config) and self.lm_config.layer_types:
                self.lm_config.layer_types = self.lm_config.layer_types[:layers]

    @property
    def trains_projector(self) -> bool:
        return True

    @functools.cached_property
    def tokenizer(self) -> Any:
        folder = model_folder(self.lm_name, weights=False)
        return load_part(transformers.AutoTokenizer, folder, split_special_tokens=True)

    def encoder_identity(self) -> dict[str, Any]:
        return super().encoder_identity() | {"audio_tokens": self.settings.audio_tokens}

    def load_encoder(self) -> nn.Module:
        return load_weights(transformers.WhisperModel, self.encoder_name, dtype=self.dtype).encoder

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        kind = transformers.AutoModelForCausalLM
        if weights:
            lm = load_weights(kind, self.lm_name, config=self.lm_config, dtype=self.dtype)
        else:
            lm = kind.from_config(self.lm_config, dtype=self.dtype)
        projector = Projector(self.encoder_config.d_model, lm.get_input_embeddings().embedding_dim)
        root = nn.ModuleDict({"lm": lm, "projector": projector})
        encoder = None
        if with_encoder:
            encoder = self.load_encoder() if weights else WhisperEncoder(self.encoder_config).to(self.dtype)
            root["encoder"] = encoder
        return Parts(root, encoder, projector, lm.base_model, lm.get_output_embeddings())

    def encode(self, encoder: Any, mel: Tensor, frames: Sequence[int]) -> list[Tensor]:
        """Each clip becomes the means of `audio_tokens` equal stretches, and its overall mean."""
        hidden, lengths = encoder_states(encoder, mel, frames)
        clips = [states[:length] for states, length in zip(encoder.layer_norm(hidden), lengths, strict=True)]
        pool = functools.partial(nn.functional.adaptive_avg_pool1d, output_size=self.settings.audio_tokens)
        return [torch.cat([pool(clip.T).T, clip.mean(dim=0, keepdim=True)]) for clip in clips]

    def audio_tokens(self, samples: int) -> int:
        return self.settings.audio_tokens + 1

    def question(self, options: Sequence[str], by_letter: bool) -> str:
        # A language model that has never heard speech gains nothing from an instruction, and each token costs.
        return self.settings.prompt or "Emotion:"

    def prompt(self, question: str, transcript: str | None) -> Prompt:
        return Prompt([], self.text_ids(f'"{transcript}"\n{question}' if transcript else question))

    def written_prompt(self, text: str) -> list[int]:
        return self.text_ids(text)
