"""What `composed` and `classifier` share: any speech encoder of transformers, and a choice or mix of its layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from raysearch import user_code
from raysearch.errors import UserError
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.backbone import Backbone
from raysearch.model.loading import load_config, load_part, load_weights
from raysearch.model.portable.speech_features import (
    LinearProbe,
    Projector,
    empty_encoder,
    pooled,
    waveform_layers,
    whisper_layers,
)
from raysearch.model.transformers_private import freeze_convolutions, loading_whole
from raysearch.model.words import words_width

if TYPE_CHECKING:
    from raysearch.config.sections import Model


WAVEFORM_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat", "wav2vec2-conformer")


def _layers(settings: Model, depth: int) -> list[int]:
    """Return the layers that `model.encoder_layers` names, by default the last. Layer 0 is the first layer's input."""
    chosen = settings.encoder_layers or depth
    layers = list(range(depth + 1)) if chosen == "all" else [int(number) for number in str(chosen).split(",")]
    if layers[-1] > depth:
        raise UserError(f"model.encoder_layers has {layers[-1]}, but {settings.encoder} has {depth} layers.")
    return layers


class OnAnyEncoder(Backbone):
    """A backbone with a new projector on a pretrained speech encoder.

    A clip's features are its mean over each of `time_bins` equal parts, and then its mean over the whole clip.
    """

    encoder_module: ClassVar[str] = "encoder"
    projector_module: ClassVar[str] = "projector"
    hears_as_published = False
    fixed_frames: int | None = None  # the frames of every clip, if the encoder attends to its padding too

    def __init__(self, settings: Model, lm_name: str, time_bins: int) -> None:
        super().__init__(settings, settings.encoder, lm_name)
        config = load_config(self.encoder_source, "model.encoder", "whisper", *WAVEFORM_TYPES)
        self.encoder_config = config
        self.layers = _layers(settings, config.num_hidden_layers)
        self.time_bins = time_bins
        self.is_whisper = config.model_type == "whisper"
        self.encodes_in_batches = self.is_whisper
        self.keeps_spread = settings.linear_head is not None and not user_code.is_import_path(settings.backbone)
        config.num_hidden_layers = self.layers[-1]  # later ones are never loaded
        if not self.is_whisper:
            # These encoders' masks and dropout are for full training, and some draw from NumPy's global generator.
            config.update({name: 0.0 for name in vars(config) if name.endswith(("dropout", "layerdrop", "_prob"))})
            # WavLM hands its attention's weights to torch directly, past any adapter.
            attention = "" if config.model_type == "wavlm" else "(q|k|v|out)_proj|"
            self.encoder_targets = rf"encoder\.layers\.\d+\.\w+\.({attention}(intermediate|output)_dense)"

    @property
    def trains_projector(self) -> bool:
        return True

    @property
    def starts_from_head(self) -> bool:
        return self.settings.linear_head == "start"

    @property
    def feature_width(self) -> int:
        return int(self.encoder_config.hidden_size * len(self.layers))

    @functools.cached_property
    def feature_extractor(self) -> Any:
        return load_part(transformers.AutoFeatureExtractor, self.encoder_source)

    def encoder_identity(self) -> dict[str, Any]:
        identity = super().encoder_identity() | {"audio_tokens": self.time_bins}
        if self.settings.encoder_layers:
            identity["layers"] = self.layers
        if self.keeps_spread:
            identity["spread"] = True
        return identity

    def load_encoder(self) -> nn.Module:
        config = self.encoder_config
        with loading_whole():  # transformers' Whisper reads the shape of a weight, which sharding would have emptied
            model = load_weights(transformers.AutoModel, self.encoder_source, config=config, dtype=self.dtype)
        if self.is_whisper:
            return model.encoder
        freeze_convolutions(model)
        return model

    def speech_modules(self, width: int, with_encoder: bool, weights: bool) -> dict[str, nn.Module]:
        """Return, by name, a projector to that `width`, the probe if training starts from one, and the encoder."""
        modules: dict[str, nn.Module] = {
            "projector": Projector(self.encoder_config.hidden_size, width, len(self.layers))
        }
        if self.starts_from_head:
            modules["linear_head"] = LinearProbe(
                self.feature_width, len(self.labels), self.keeps_spread, words_width(self)
            )
        if with_encoder:
            modules["encoder"] = self.load_encoder() if weights else empty_encoder(self.encoder_config).to(self.dtype)
        return modules

    def encode(self, encoder: Any, clips: Sequence[np.ndarray]) -> list[Tensor]:
        if self.is_whisper:
            states = whisper_layers(encoder, *self.mels(encoder, clips), self.layers)
        else:
            states = []
            for clip in clips:
                inputs = self.feature_extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt")
                states.append(waveform_layers(encoder, inputs["input_values"][0], self.layers))
        return [pooled(clip_states, self.time_bins, self.keeps_spread) for clip_states in states]

    def audio_tokens(self, samples: int) -> int:
        return self.time_bins + 1

    def feature_statistics(self, features: Tensor) -> dict[str, Tensor]:
        deviation = features.std(dim=0).float() + 1e-5
        if len(self.layers) > 1:
            # A scale for each layer times one for each dimension, so that an export can mix before it standardises.
            by_layer = deviation.view(len(self.layers), -1)
            scales = by_layer.mean(dim=1)
            deviation = torch.outer(scales, (by_layer / scales[:, None]).mean(dim=0)).flatten()
        return {"mean": features.mean(dim=0).float(), "deviation": deviation}
