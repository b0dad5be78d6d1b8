"""Saves a merged model for which transformers has no class. The code in `portable/` is copied into its folder."""

from __future__ import annotations

import copy
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from raysearch.model.portable import modeling_composed, speech_features, word_features
from raysearch.model.words import WordReader

if TYPE_CHECKING:
    from raysearch.model.any_encoder import OnAnyEncoder
    from raysearch.model.backbone import Task

_AUTO_CLASSES = {"AutoConfig": "ComposedConfig", "AutoModelForAudioClassification": "ComposedForAudioClassification"}


def as_stored(config: Any) -> dict[str, Any]:
    """Return a configuration as a dictionary, without the path that it was loaded from and its quantisation."""
    return {
        key: value for key, value in config.to_dict().items() if key not in ("_name_or_path", "quantization_config")
    }


def save_portable(backbone: OnAnyEncoder, task: Task, folder: Path, modules: dict[str, nn.Module], **more: Any) -> None:
    """Save `modules`, which are named as in `ComposedForAudioClassification`. `more` goes into its configuration."""
    if backbone.reads_words:
        reader = WordReader(backbone, torch.device("cpu"))
        modules = modules | {"words_lm": reader.decoder}
        settings = {"layers": reader.layers, "max_tokens": reader.max_tokens, "question": task.question}
        more["words"] = {"lm": as_stored(reader.config), **settings}
        reader.tokenizer.save_pretrained(folder)
    config = modeling_composed.ComposedConfig(
        speech=as_stored(backbone.encoder_config),
        layers=backbone.layers,
        audio_tokens=backbone.time_bins,
        window_frames=backbone.fixed_frames,
        linear_head="linear_head" in modules,
        window_lengths=list(backbone.window_lengths) if backbone.window_lengths else None,
        id2label=dict(enumerate(task.labels)),
        auto_map={auto: f"modeling_composed.{class_name}" for auto, class_name in _AUTO_CLASSES.items()},
        **more,
    )
    with torch.device("meta"):
        model = modeling_composed.ComposedForAudioClassification(config)
    for name, module in modules.items():
        setattr(model, name, module)
    model.save_pretrained(folder)
    extractor = copy.copy(backbone.feature_extractor)
    if backbone.fixed_frames:
        extractor = type(extractor)(extractor.feature_size, chunk_length=backbone.settings.window_seconds)
    extractor.return_attention_mask = True
    extractor.save_pretrained(folder)
    for code in (modeling_composed, speech_features, word_features):
        shutil.copy(str(code.__file__), folder)
