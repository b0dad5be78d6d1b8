"""The `qwen2.5-omni` backbone: its thinker, without the vision tower and the talker."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from raysearch.model.backbone import Parts
from raysearch.model.loading import load_part
from raysearch.model.speech_llms import Qwen2Audio
from raysearch.model.transformers_private import without_child

if TYPE_CHECKING:
    from raysearch.config.sections import Model


def _before_its_projector(tower: Any) -> Any:
    """Return the audio tower without its projection, so that features are cached at a third of the width."""
    return without_child(tower, "proj")


class Omni(Qwen2Audio):
    default_name = "Qwen/Qwen2.5-Omni-7B"
    model_types = ("qwen2_5_omni", "qwen2_5_omni_thinker")
    projector_module = "model.audio_tower.proj"

    def __init__(self, settings: Model) -> None:
        super().__init__(settings)
        self.config = getattr(self.config, "thinker_config", self.config)

    @property
    def model_class(self) -> Any:
        return transformers.Qwen2_5OmniThinkerForConditionalGeneration

    @functools.cached_property
    def processor(self) -> Any:
        """The tokenizer, with the processor's template. The processor itself would need torchvision."""
        tokenizer = load_part(transformers.AutoTokenizer, self.lm_source)
        read_processor_config = transformers.ProcessorMixin.get_processor_dict
        folder = self.lm_source.completed("template", read_processor_config)
        published = read_processor_config(folder)[0]
        tokenizer.chat_template = published.get("chat_template") or tokenizer.chat_template
        return tokenizer

    @property
    def tokenizer(self) -> Any:
        return self.processor

    def load_encoder(self) -> nn.Module:
        return _before_its_projector(super().load_encoder())

    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        config = copy.deepcopy(self.config)
        config.vision_config.depth = 0
        if not with_encoder:
            config.audio_config.encoder_layers = 0
        model = self.built(config, weights)
        inner = model.model
        tower = inner.audio_tower
        inner.visual = None
        inner.audio_tower = tower if with_encoder else nn.ModuleDict({"proj": tower.proj})
        encoder = _before_its_projector(tower) if with_encoder else None
        return Parts(model, encoder, tower.proj, inner.language_model, model.lm_head)

    def encode(self, encoder: Any, clips: Sequence[np.ndarray]) -> list[Tensor]:
        mels, frames = self.mels(encoder, clips)
        joined = torch.cat([mel[:, :count] for mel, count in zip(mels, frames, strict=True)], dim=1)
        # `forward` is called directly, since the hooks that DeepSpeed puts on the tower would not know this view of it.
        states = encoder.forward(joined, torch.tensor(frames, device=mels.device)).last_hidden_state
        return list(states.split([self.audio_tokens(len(clip)) for clip in clips]))
