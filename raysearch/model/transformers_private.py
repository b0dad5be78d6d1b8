"""Every use of transformers' private parts, and some of torch's."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import GradientCheckpointingLayer
from transformers.integrations import deepspeed as integration


def attention_of(config: Any) -> str:
    return str(config._attn_implementation)


def set_attention(config: Any, name: str) -> None:
    """Switch the attention. The public `set_attn_implementation` walks the whole model, too slowly for every step."""
    config._attn_implementation = name


def checkpoint_gradients(root: nn.Module, share: float = 1.0) -> None:
    """Turn gradient checkpointing on in that share of each stack of layers, from its first, and off in the others.

    The public `gradient_checkpointing_enable` needs one whole model, and `root` may join parts of several.
    """
    recompute = functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=False)
    for module in root.modules():
        layers = [layer for layer in module.children() if isinstance(layer, GradientCheckpointingLayer)]
        for number, layer in enumerate(layers):
            layer.gradient_checkpointing = number < share * len(layers)
            layer._gradient_checkpointing_func = recompute


def call_as(layer: Any, function: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    """Call `function` on `states`, with gradient checkpointing if the layer's own `forward` would have it."""
    recomputes = layer.gradient_checkpointing and layer.training
    return layer._gradient_checkpointing_func(function, states) if recomputes else function(states)


def freeze_convolutions(encoder: Any) -> None:
    """Freeze the convolutions of wav2vec2 or a similar encoder, or a gradient would be computed for the samples.

    Not all of these encoders have a public method for it.
    """
    encoder.feature_extractor._freeze_parameters()


def without_child(module: nn.Module, name: str) -> Any:
    """Return a view of the same layers and weights, in which that child does nothing."""
    view = copy.copy(module)
    view._modules = module._modules | {name: nn.Identity()}
    return view


def scale_all(tensors: list[Tensor], factor: float) -> None:
    """Multiply the tensors in place. On a GPU that takes one kernel."""
    torch._foreach_mul_(tensors, factor)


@contextlib.contextmanager
def loading_whole() -> Iterator[None]:
    """Hide ZeRO stage 3 from transformers for one load. DeepSpeed shards those weights when its engine starts."""
    saved_config = integration._hf_deepspeed_config_weak_ref
    integration._hf_deepspeed_config_weak_ref = None
    try:
        yield
    finally:
        integration._hf_deepspeed_config_weak_ref = saved_config
