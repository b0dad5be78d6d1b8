"""A backbone with its adapter folded in, saved as one model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from raysearch.model.adapter import adapter_weights
from raysearch.model.backbone import Backbone
from raysearch.model.task import Task


@torch.no_grad()
def save_merged(backbone: Backbone, adapter: Mapping[str, bytes], task: Task, folder: Path) -> None:
    parts, weights, lora = backbone.load_whole(), adapter_weights(backbone, adapter), backbone.settings.lora
    if backbone.settings.load_in_4bit:  # the adapter was trained on the rounded weights, so it is added to those
        rounded: Any = parts.root.get_submodule(backbone.adapted_module)
        rounded.dequantize(backbone.dtype)
    targets = parts.root.cpu().state_dict()
    for name, value in weights.items():
        if ".lora_A" in name:
            layer = name.partition(".lora_A")[0]
            change = lora.alpha / lora.r * weights[name.replace("lora_A", "lora_B")] @ value
            change = change.T if isinstance(parts.root.get_submodule(layer), Conv1D) else change
            targets[f"{layer}.weight"].copy_(targets[f"{layer}.weight"].float() + change)
        elif ".lora_B" not in name:
            targets[name].copy_(value)
    backbone.save_whole(parts, task, folder)
