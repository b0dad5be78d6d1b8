"""A backbone with its adapter folded in, saved as one model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.errors import UserError
from raysearch.model.adapter import adapter_weights
from raysearch.model.any_encoder import OnAnyEncoder
from raysearch.model.backbone import Backbone
from raysearch.model.head_network import HeadNetwork
from raysearch.model.portable_export import save_portable
from raysearch.model.task import Task


def _save_head(backbone: Backbone, adapter: Mapping[str, bytes], task: Task, folder: Path) -> None:
    if backbone.settings.backbone not in ON_ANY_ENCODER:
        raise UserError(
            f"The linear head on {backbone.settings.backbone} has no whole form. Export it without --merge."
        )
    assert isinstance(backbone, OnAnyEncoder)
    network = HeadNetwork(backbone)
    network.load_state_dict(adapter_weights(backbone, adapter))
    save_portable(backbone, task, folder, {"encoder": backbone.load_encoder(), "linear_head": network.linear_head})


@torch.no_grad()
def save_merged(backbone: Backbone, adapter: Mapping[str, bytes], task: Task, folder: Path) -> None:
    if backbone.settings.linear_head == "alone":
        _save_head(backbone, adapter, task, folder)
        return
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
