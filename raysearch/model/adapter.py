"""Trained weights as a standard PEFT folder, and back."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from raysearch.model.backbone import Backbone, Task

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_SPEECH = "speech.safetensors"  # outside the adapted module: a projector, an encoder or a head
_PEFT_PREFIX = "base_model.model."
# vLLM matches none of a speech-LLM adapter's keys, and would serve the base model in silence. But it refuses an adapter
# that has `modules_to_save`, and prints them. PEFT passes over a name there that no module has.
_NOT_FOR_VLLM = "for_vllm_export_with_merge"


def adapter_files(backbone: Backbone, weights: Mapping[str, Tensor]) -> dict[str, bytes]:
    """`weights` are the trainable ones and the projector's statistics; no frozen weight is saved."""
    from peft import LoraConfig  # a linear head loads without PEFT

    inside = f"{backbone.adapted_module}." if backbone.adapted_module else ""
    whole = [] if inside else [backbone.projector_module if backbone.trains_projector else _NOT_FOR_VLLM]
    adapted = {name.removeprefix(inside): weight for name, weight in weights.items() if name.startswith(inside)}
    speech = {name: weight for name, weight in weights.items() if not name.startswith(inside)}
    lora = backbone.settings.lora
    config = LoraConfig(
        base_model_name_or_path=backbone.lm_source.repository,
        revision=backbone.lm_source.revision,
        r=lora.r,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        modules_to_save=whole or None,
        inference_mode=True,
    ).to_dict()
    config["target_modules"] = sorted(name.partition(".lora_A")[0] for name in adapted if ".lora_A" in name)
    tensors = {_PEFT_PREFIX + name.replace(".default.", "."): weight for name, weight in adapted.items()}
    files = {
        _CONFIG: json.dumps(config, indent=1, sort_keys=True).encode(),
        _WEIGHTS: safetensors.torch.save(tensors, {"format": "pt"}),
    }
    return files | ({_SPEECH: safetensors.torch.save(speech, {"format": "pt"})} if speech else {})


def adapter_weights(backbone: Backbone, files: Mapping[str, bytes]) -> dict[str, Tensor]:
    inside = f"{backbone.adapted_module}." if backbone.adapted_module else ""
    weights = safetensors.torch.load(files[_SPEECH]) if _SPEECH in files else {}
    for name, weight in (safetensors.torch.load(files[_WEIGHTS]) if _WEIGHTS in files else {}).items():
        name = name.removeprefix(_PEFT_PREFIX)
        weights[inside + (name.replace(".weight", ".default.weight") if ".lora_" in name else name)] = weight
    return weights


# JOINED: A backbone with its adapter folded in, saved as one model.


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
