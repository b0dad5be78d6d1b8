"""All that reaches inside PEFT: its LoRA layer in fewer passes over memory, and its settings on a loaded model."""

import math
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners import lora
from torch import Tensor, nn

from raysearch.model.four_bits import import_bitsandbytes


def dropped_places(size: int, rate: float) -> Tensor:
    """Each of `size` places with probability `rate`, from torch's generator.

    It draws the distances between them, which are geometric: at a rate of 0.05, a twentieth of a mask's numbers.
    """
    random = np.random.default_rng(int(torch.randint(2**62, ())))
    count = int(size * rate + 8 * math.sqrt(size * rate)) + 32  # short of the end once in 1e15 times
    distances = (random.standard_exponential(count) / -math.log1p(-rate)).clip(max=size).astype(np.int64) + 1
    places = np.cumsum(distances) - 1
    return torch.from_numpy(places[: np.searchsorted(places, size)])


class _LeanLinear(lora.Linear):
    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        down, up, dropout = self.lora_A["default"], self.lora_B["default"], self.lora_dropout["default"]
        kept, scale = x.to(down.weight.dtype), self.scaling["default"]
        if x.device.type != "cpu":
            kept = dropout(kept)  # one fused kernel there
        elif self.training and dropout.p:
            kept = kept.flatten().index_fill(0, dropped_places(x.numel(), dropout.p), 0).view(x.shape)
            scale /= 1 - dropout.p
        base = self.base_layer(x)
        return (base + up(down(kept) * scale)).to(base.dtype)  # scaled where it is only r wide


def add_lora(module: nn.Module, targets: str, rank: int) -> None:
    import_bitsandbytes()
    # Any dropout above 0 makes PEFT build the module whose rate `set_lora` sets.
    inject_adapter_in_model(LoraConfig(r=rank, lora_dropout=0.5, target_modules=targets), module)
    for layer in module.modules():
        if type(layer) is lora.Linear:
            layer.__class__ = _LeanLinear


def set_lora(module: nn.Module, dropout: float, scaling: float) -> None:
    for layer in module.modules():
        if isinstance(layer, lora.LoraLayer):
            layer.lora_dropout["default"].p, layer.scaling["default"] = dropout, scaling
