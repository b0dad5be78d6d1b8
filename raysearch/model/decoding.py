"""Computes a decoder's hidden state at the end of each prompt, and skips the arithmetic that does not affect it.

The prompts are packed into one row with no padding, the prefix that they share is computed once, and the last layer
runs only at the answer positions.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from raysearch.model.transformers_private import attention_of, call_as, set_attention

_PACKED = "raysearch_packed"
_VARLEN = "raysearch_varlen"
_CAUSAL = (-1, 0)  # as a window: all of the tokens to the left, and none to the right
# Families in which only attention mixes positions, and does so by plain causal softmax.
_PLAIN_FAMILIES = ("llama", "mistral", "qwen2", "qwen2_5_omni_text", "qwen3")


@dataclass(frozen=True)
class _Packing:
    """Prompts laid end to end in one row: first the prefix that they share, and then the rest of each."""

    shared: int  # the length of the prefix
    runs: list[tuple[int, int]]  # (count, length) of consecutive prompts whose rests have the same length


def _packed_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, packing: _Packing, **options: Any
) -> tuple[Tensor, None]:
    """Let each prompt attend to the shared prefix and to itself. The inputs are [1, heads, tokens, width]."""
    sizes = [packing.shared, *(count * length for count, length in packing.runs)]
    pieces = [part[0].transpose(0, 1).split(sizes) for part in (query, key, value)]
    prefix, *rests = zip(*pieces, strict=True)  # each is a (query, key, value) of [tokens, heads, width]

    def attend(parts: Sequence[Tensor]) -> Tensor:  # a query, a key and a value of [prompts, tokens, heads, width]
        queries = parts[0].transpose(1, 2)
        keys = parts[1].transpose(1, 2)
        values = parts[2].transpose(1, 2)
        grouped = keys.shape[1] != queries.shape[1]
        return nn.functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=True, scale=options["scaling"], enable_gqa=grouped
        ).transpose(1, 2)

    outputs = []
    if packing.shared:
        outputs.append(attend([part[None] for part in prefix])[0])
    for (count, length), rest in zip(packing.runs, rests, strict=True):
        parts = [part.unflatten(0, (count, length)) for part in rest]
        if packing.shared:
            parts = [
                torch.cat([prefix_part.expand(count, -1, -1, -1), rest_part], dim=1)
                for prefix_part, rest_part in zip(prefix, parts, strict=True)
            ]
        outputs.append(attend(parts)[:, packing.shared :].flatten(0, 1))
    return torch.cat(outputs)[None], None


@dataclass(frozen=True)
class _Boundaries:
    """Prompts laid end to end in one row, each of them whole."""

    offsets: Tensor  # [prompts + 1]: where each begins, and where the last one ends
    longest: int

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device) -> "_Boundaries":
        return cls(torch.tensor([0, *lengths.cumsum()], dtype=torch.int32).to(device), int(lengths.max()))


def _varlen_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, packing: _Boundaries, **options: Any
) -> tuple[Tensor, None]:
    """Let each prompt attend to itself, in one call. A GPU would wait on Python if there were one for each length."""
    from torch.nn.attention.varlen import varlen_attn  # older releases of torch lack it

    queries, keys, values = (states[0].transpose(0, 1) for states in (query, key, value))
    sharing = queries.shape[1] // keys.shape[1]  # how many query heads share a key head
    if sharing > 1:  # not every release of `varlen_attn` has `enable_gqa`
        keys = keys.repeat_interleave(sharing, dim=1)
        values = values.repeat_interleave(sharing, dim=1)
    states: Any = varlen_attn(
        queries,
        keys,
        values,
        cu_seq_q=packing.offsets,
        cu_seq_k=packing.offsets,
        max_q=packing.longest,
        max_k=packing.longest,
        scale=options["scaling"],
        window_size=_CAUSAL,
    )
    return states[None], None


def _has_varlen_kernel(weight: Tensor, head_width: int) -> bool:
    """Whether FlashAttention can run a model with such weights. The meta device stands in for a GPU that can."""
    if torch.__version__ < "2.11":
        return False
    if not weight.is_cuda:
        return weight.is_meta
    is_suited = weight.dtype == torch.bfloat16 and head_width % 8 == 0 and head_width <= 128
    return is_suited and torch.cuda.get_device_capability(weight.device) >= (8, 0)


def _fused_norm(norm: Any, states: Tensor) -> Tensor:
    """Compute a decoder's RMSNorm in what a GPU runs as one kernel. transformers' own takes eight."""
    return nn.functional.rms_norm(states, states.shape[-1:], norm.weight, norm.variance_epsilon)


transformers.AttentionInterface.register(_PACKED, _packed_attention)
transformers.AttentionInterface.register(_VARLEN, _varlen_attention)


class AnswerDecoder:
    """Runs a transformers decoder for its states at the answer positions. Prompts are packed if its family allows."""

    def __init__(self, decoder: Any) -> None:
        config = decoder.config
        self._decoder = decoder
        self._original_attention = attention_of(config)
        self.packs = (
            config.model_type in _PLAIN_FAMILIES
            and not getattr(config, "sliding_window", None)
            and not config.attention_dropout
        )
        self._answers: Tensor | None = None  # the answer positions in the packed row
        self._tokens = 0
        if self.packs:
            last = decoder.layers[-1]
            last.forward = self._last_layer
            last.self_attn.q_proj.register_forward_pre_hook(self._narrow)
            last.self_attn.q_proj.register_forward_hook(self._widen)
            last.self_attn.o_proj.register_forward_pre_hook(self._narrow)
            for layer in decoder.layers:
                for norm in (layer.input_layernorm, layer.post_attention_layernorm):
                    norm.forward = functools.partial(_fused_norm, norm)

    @property
    def one_call(self) -> bool:
        """Whether a layer's attention is one call for all of the packed prompts. They then share no prefix."""
        attention = self._decoder.layers[0].self_attn
        return _has_varlen_kernel(self._decoder.norm.weight, attention.head_dim)

    def _last_layer(self, hidden_states: Tensor, **options: Any) -> Tensor:
        """Run the last layer at the answer positions alone.

        Nothing reads its other outputs, and in a model with few layers they are half of the arithmetic.
        """
        layer = self._decoder.layers[-1]
        answers = self._answers
        if answers is None:
            return type(layer).forward(layer, hidden_states, **options)

        def narrowed(states: Tensor) -> Tensor:
            attended = layer.self_attn(hidden_states=layer.input_layernorm(states), **options)[0]
            states = states.index_select(1, answers) + attended
            return states + layer.mlp(layer.post_attention_layernorm(states))

        return call_as(layer, narrowed, hidden_states)

    def _narrow(self, block: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
        """Keep only the answer positions of a projection's input."""
        return None if self._answers is None else (inputs[0].index_select(1, self._answers),)

    def _widen(self, block: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        """Put the answers' queries back into a row of full length, as attention expects them."""
        if self._answers is None:
            return output
        return output.new_zeros(1, self._tokens, output.shape[-1]).index_copy(1, self._answers, output)

    def release(self) -> None:
        """Make the decoder behave as transformers built it, until the next call of `answer_states`."""
        self._answers = None
        set_attention(self._decoder.config, self._original_attention)

    def answer_states(self, embedded: Tensor, lengths: np.ndarray, shared: int) -> Tensor:
        """Return the hidden state [prompts, width] at the last token of each prompt.

        `embedded` is [tokens, width]. It holds the `shared` tokens that begin every prompt, and then the rest of each
        prompt. `lengths` are the lengths of those rests.
        """
        device = embedded.device
        if not self.packs:
            # Padding goes on the right, where causal attention never looks, so no mask is needed.
            padded = nn.utils.rnn.pad_sequence(list(embedded.split(lengths.tolist())), batch_first=True)
            states = self._decoder(inputs_embeds=padded, use_cache=False).last_hidden_state
            return states[torch.arange(len(lengths), device=device), torch.from_numpy(lengths - 1).to(device)]
        positions = np.concatenate([np.arange(shared), *(shared + np.arange(length) for length in lengths)])
        runs = [(len(list(equal)), length) for length, equal in itertools.groupby(lengths.tolist())]
        # These stay in place for the backward pass, in which gradient checkpointing runs the layers again.
        self._answers = torch.from_numpy(shared + lengths.cumsum() - 1).to(device)
        self._tokens = len(embedded)
        one_call = self.one_call
        set_attention(self._decoder.config, _VARLEN if one_call else _PACKED)
        return self._decoder(
            inputs_embeds=embedded[None],
            position_ids=torch.from_numpy(positions).to(device)[None],
            use_cache=False,
            packing=_Boundaries.of(lengths, device) if one_call else _Packing(shared, runs),
        ).last_hidden_state[0]
