"""Merges an adapter into its base model, and saves the result as one model."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict
from transformers.pytorch_utils import Conv1D

from raysearch.errors import UserError
from raysearch.model.adapter import adapter_weights
from raysearch.model.backbone import Backbone, Task
from raysearch.model.four_bits import rounded_to_four_bits
from raysearch.model.speech_llms import PretrainedSpeechLLM

# The modules that only hold others. A published checkpoint and transformers' class nest them differently.
_WRAPPERS = ("model", "language_model", "thinker")


def _base_weight_name(name: str) -> str:
    """Return the name of the model's weight that an adapter's weight changes."""
    layer, is_lora, _ = name.partition(".lora_")
    return f"{layer}.weight" if is_lora else name


class _TrainedWeights:
    """An adapter, as changes to the weights of the model `root`."""

    def __init__(self, backbone: Backbone, adapter: Mapping[str, bytes], root: nn.Module) -> None:
        self._weights = adapter_weights(backbone, adapter)
        self._scale = backbone.settings.lora.alpha / backbone.settings.lora.r
        self._root = root
        self.names = {_base_weight_name(name) for name in self._weights}

    def merged(self, name: str, base: Tensor) -> Tensor:
        """Return the trained value of one of `names`."""
        if name in self._weights:
            return self._weights[name].to(base.dtype)
        layer = name.removesuffix(".weight")
        down = self._weights[f"{layer}.lora_A.default.weight"]
        up = self._weights[f"{layer}.lora_B.default.weight"]
        change = self._scale * up @ down
        if isinstance(self._root.get_submodule(layer), Conv1D):  # it stores its weight transposed
            change = change.T
        return (base.float() + change).to(base.dtype)


@torch.no_grad()
def save_merged(backbone: Backbone, adapter: Mapping[str, bytes], task: Task, folder: Path) -> None:
    """Save the merged model into `folder`. A published speech-LLM is never held in memory as a whole."""
    has_default_saving = type(backbone).save_whole is Backbone.save_whole
    if isinstance(backbone, PretrainedSpeechLLM) and has_default_saving:
        _merge_shard_by_shard(backbone, adapter, folder)
        return
    parts = backbone.load_whole()
    if backbone.settings.load_in_4bit:  # the adapter was trained on the quantised weights, so it is added to those
        adapted: Any = parts.root.get_submodule(backbone.adapted_module)
        adapted.dequantize(backbone.dtype)
    trained = _TrainedWeights(backbone, adapter, parts.root)
    weights = parts.root.cpu().state_dict()
    for name in trained.names:
        weights[name].copy_(trained.merged(name, weights[name]))
    backbone.save_whole(parts, task, folder)


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _merge_shard_by_shard(backbone: PretrainedSpeechLLM, adapter: Mapping[str, bytes], folder: Path) -> None:
    """Rewrite each published file in turn, with the names that it was published under."""
    with torch.device("meta"):
        model = backbone.built(backbone.config, weights=False)
    trained = _TrainedWeights(backbone, adapter, model)
    names = {_unwrapped(name): name for name in model.state_dict()}
    quantised = set()
    if backbone.settings.load_in_4bit:
        layers = model.model.language_model.named_modules(prefix="model.language_model")
        quantised = {f"{name}.weight" for name, layer in layers if isinstance(layer, nn.Linear)}

    def rewrite(published: Path, target: Path) -> dict[str, int]:
        """Write one file, and return the bytes of each weight in it."""
        shard = {}
        for stored_name, weight in load_state_dict(published).items():
            name = names.get(_unwrapped(stored_name))
            if name is None:  # such as Qwen2.5-Omni's talker
                continue
            if weight.is_floating_point():
                weight = weight.to(backbone.dtype)
            if name in quantised:
                weight = rounded_to_four_bits(weight)
            if name in trained.names:
                weight = trained.merged(name, weight)
            shard[stored_name] = weight.contiguous()
        if shard:
            safetensors.torch.save_file(shard, target, {"format": "pt"})
        return {stored_name: weight.nbytes for stored_name, weight in shard.items()}

    files = backbone.lm_source.weights()
    file_of: dict[str, str] = {}
    total_bytes = 0
    for number, file in enumerate(files, 1):
        target = "model.safetensors" if len(files) == 1 else f"model-{number:05}-of-{len(files):05}.safetensors"
        sizes = rewrite(backbone.lm_source.folder / file, folder / target)
        file_of |= dict.fromkeys(sizes, target)
        total_bytes += sum(sizes.values())
    if unmerged := sorted(trained.names - {names[_unwrapped(stored_name)] for stored_name in file_of}):
        raise UserError(
            f"{backbone.lm_name} has no weight for {unmerged[0]}, so it can be exported only as an adapter."
        )
    if len(files) > 1:
        index = {"metadata": {"total_size": total_bytes}, "weight_map": file_of}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=1))
    backbone.save_configuration(folder)
