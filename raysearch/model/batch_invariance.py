"""A frozen Whisper-style encoder in which a clip's features do not depend on its batch, even in their rounding.

A kernel's order of summation follows from the shapes that it is given. So here every product has one fixed shape, and
attention is computed for each clip at its own length.
"""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from raysearch.model.torch_private import frozen_product

_BY_CLIP = "raysearch_by_clip"


class _Linear(nn.Module):
    """A linear layer that multiplies blocks of exactly `rows` rows. The last block is padded."""

    def __init__(self, weight: Tensor, bias: Tensor | None, rows: int) -> None:
        super().__init__()
        self._rows = rows
        self._linear = frozen_product(weight.detach(), None if bias is None else bias.detach(), rows)
        self.activation: nn.Module = nn.Identity()

    def _product(self, block: Tensor) -> Tensor:
        return self.activation(self._linear(block))

    def forward(self, states: Tensor) -> Tensor:
        *blocks, last = states.flatten(0, -2).split(self._rows)
        rest = self._product(nn.functional.pad(last, (0, 0, 0, self._rows - len(last))))[: len(last)]
        return torch.cat([*map(self._product, blocks), rest]).unflatten(0, states.shape[:-1])


class _Convolution(nn.Module):
    def __init__(self, layer: nn.Conv1d, rows: int) -> None:
        super().__init__()
        self.weight = layer.weight
        self._stride = layer.stride[0]
        self._padding = int(layer.padding[0])
        self._linear = _Linear(layer.weight.transpose(1, 2).flatten(1), layer.bias, rows)

    def forward(self, states: Tensor) -> Tensor:
        """Convolve [clips, channels, frames], by a linear map of the frames under the kernel."""
        frames = nn.functional.pad(states.transpose(1, 2), (0, 0, self._padding, self._padding))
        windows = frames.unfold(1, self.weight.shape[-1], self._stride).transpose(2, 3).flatten(2)
        return self._linear(windows.contiguous()).transpose(1, 2)


def _attention_by_clip(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Attend within each clip. The inputs are [clips, heads, positions, width], and the mask is 0 at real audio."""
    clips, heads, positions, width = query.shape
    lengths = [positions] * clips if attention_mask is None else (attention_mask[:, 0, 0] == 0).sum(dim=1).tolist()
    output = query.new_zeros(clips, positions, heads, width)
    for clip, length in enumerate(lengths):
        queries = query[clip : clip + 1, :, :length]
        keys = key[clip : clip + 1, :, :length]
        values = value[clip : clip + 1, :, :length]
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, scale=options["scaling"])
        output[clip, :length] = attended[0].transpose(0, 1)
    return output, None


transformers.AttentionInterface.register(_BY_CLIP, _attention_by_clip)


def is_whisper_style(encoder: nn.Module) -> bool:
    return all(hasattr(encoder, part) for part in ("conv1", "conv2", "embed_positions", "layers"))


def make_batch_invariant(encoder: Any, rows: int) -> None:
    """Change the encoder in place, so that each product takes `rows` positions. It can then no longer be trained."""
    encoder.set_attn_implementation(_BY_CLIP)
    for module in list(encoder.modules()):
        for name, layer in list(module.named_children()):
            if isinstance(layer, nn.Linear):
                setattr(module, name, _Linear(layer.weight, layer.bias, rows))
            elif isinstance(layer, nn.Conv1d):
                setattr(module, name, _Convolution(layer, rows))
    # oneDNN keeps a kernel for each shape that GELU meets. These split the freed heap, so the process would grow.
    # Inside the linear layer, GELU only ever meets one shape.
    for block in encoder.layers:
        block.fc1.activation = block.activation_fn
        block.activation_fn = nn.Identity()
