"""Every use of PEFT's private parts: a faster LoRA layer, and changing LoRA's settings on a loaded model."""

import math
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners import lora
from torch import Tensor, nn

from raysearch.model.four_bits import import_bitsandbytes


def dropout_indices(size: int, rate: float) -> Tensor:
    """Return the indices that dropout zeroes: each of `size` with probability `rate`, seeded by torch's generator.

    It draws the distances between them, which are geometric. At a rate of 0.05, that takes a twentieth of the random
    numbers that a mask would.
    """
    random = np.random.default_rng(int(torch.randint(2**62, ())))
    count = int(size * rate + 8 * math.sqrt(size * rate)) + 32  # too few to reach the end once in 1e15 times
    distances = (random.standard_exponential(count) / -math.log1p(-rate)).clip(max=size).astype(np.int64) + 1
    places = np.cumsum(distances) - 1
    return torch.from_numpy(places[: np.searchsorted(places, size)])


class _LeanLinear(lora.Linear):
    """PEFT's LoRA layer, computed in fewer passes over memory."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        down = self.lora_A["default"]
        up = self.lora_B["default"]
        dropout = self.lora_dropout["default"]
        # Training multiplies in the model's precision, as under autocast. Predicting keeps the adapter's, as PEFT does.
        is_mixed = self.training and (x.dtype, down.weight.dtype) == (torch.bfloat16, torch.float32)
        kept = x if is_mixed else x.to(down.weight.dtype)
        scale = self.scaling["default"]
        if x.device.type != "cpu":
            kept = dropout(kept)  # one fused kernel there
        elif self.training and dropout.p:
            kept = kept.flatten().index_fill(0, dropout_indices(x.numel(), dropout.p), 0).view(x.shape)
            scale /= 1 - dropout.p
        base = self.base_layer(x)
        if is_mixed:
            narrow = nn.functional.linear(kept, down.weight.to(x.dtype)).flatten(0, -2)
            return torch.addmm(base.flatten(0, -2), narrow * scale, up.weight.to(x.dtype).T).view_as(base)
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
            layer.lora_dropout["default"].p = dropout
            layer.scaling["default"] = scaling
