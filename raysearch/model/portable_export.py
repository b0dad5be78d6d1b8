"""A whole model for which transformers has no class, so that its folder gets the code of one."""

from __future__ import annotations

import copy
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from raysearch.model.portable import modeling_composed, speech_features

if TYPE_CHECKING:
    from raysearch.model.any_encoder import OnAnyEncoder
    from raysearch.model.backbone import Task

_KINDS = {"AutoConfig": "ComposedConfig", "AutoModelForAudioClassification": "ComposedForAudioClassification"}


def as_stored(config: Any) -> dict[str, Any]:
    return {
        key: value for key, value in config.to_dict().items() if key not in ("_name_or_path", "quantization_config")
    }


def save_portable(backbone: OnAnyEncoder, task: Task, folder: Path, modules: dict[str, nn.Module], **more: Any) -> None:
    """`modules` are named as `ComposedForAudioClassification` has them, and `more` goes into its configuration."""
    config = modeling_composed.ComposedConfig(
        speech=as_stored(backbone.encoder_config),
        layers=backbone.layers,
        audio_tokens=backbone.stretches,
        window_frames=backbone.fixed_frames,
        linear_head="linear_head" in modules,
        window_lengths=backbone.window_lengths and list(backbone.window_lengths),
        id2label=dict(enumerate(task.labels)),
        auto_map={auto: f"modeling_composed.{own}" for auto, own in _KINDS.items()},
        **more,
    )
    with torch.device("meta"):
        whole = modeling_composed.ComposedForAudioClassification(config)
    for name, module in modules.items():
        setattr(whole, name, module)
    whole.save_pretrained(folder)
    extractor = copy.copy(backbone.feature_extractor)
    if backbone.fixed_frames:
        extractor = type(extractor)(extractor.feature_size, chunk_length=backbone.settings.window_seconds)
    extractor.return_attention_mask = True
    extractor.save_pretrained(folder)
    for code in (modeling_composed, speech_features):
        shutil.copy(str(code.__file__), folder)
