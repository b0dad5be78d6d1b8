"""A decoder's state at the end of each prompt, without the arithmetic that does not reach it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from raysearch.model.transformers_private import attention_of, call_as, set_attention

_PACKED, _UNPACKED = "raysearch_packed", "raysearch_unpacked"
_WIDTH_STEP = 32  # cuDNN compiles its attention again for every new shape
# Families in which only attention mixes positions, and does so by plain causal softmax.
_PLAIN_FAMILIES = ("llama", "mistral", "qwen2", "qwen2_5_omni_text", "qwen3")


@dataclass(frozen=True)
class _Packing:
    """Prompts end to end in one row: their shared beginning, then the rest of each."""

    shared: int
    runs: list[tuple[int, int]]  # how many prompts in a row have how many tokens of their own


def _packed_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, packing: _Packing, **options: Any
) -> tuple[Tensor, None]:
    """[1, heads, tokens, width] each. A prompt attends to the shared beginning and to itself."""
    sizes = [packing.shared, *(count * length for count, length in packing.runs)]
    beginning, *rests = zip(*(part[0].transpose(0, 1).split(sizes) for part in (query, key, value)), strict=True)

    def attend(parts: Sequence[Tensor]) -> Tensor:  # [prompts, tokens, heads, width]
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        grouped = keys.shape[1] != queries.shape[1]
        return nn.functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=True, scale=options["scaling"], enable_gqa=grouped
        ).transpose(1, 2)

    outputs = [attend([part[None] for part in beginning])[0]] if packing.shared else []
    for run, rest in zip(packing.runs, rests, strict=True):
        parts = [part.unflatten(0, run) for part in rest]
        if packing.shared:
            parts = [torch.cat([a.expand(run[0], -1, -1, -1), b], dim=1) for a, b in zip(beginning, parts, strict=True)]
        outputs.append(attend(parts)[:, packing.shared :].flatten(0, 1))
    return torch.cat(outputs)[None], None


@dataclass(frozen=True)
class _Unpacking:
    """How the packed row becomes whole prompts side by side, padded on the right, and how it is found again."""

    places: Tensor  # [prompts, width]: in the packed row
    back: Tensor  # [tokens]: in the flattened prompts

    @classmethod
    def of(cls, lengths: np.ndarray, shared: int, device: torch.device) -> "_Unpacking":
        width = -(-(shared + lengths.max()) // _WIDTH_STEP) * _WIDTH_STEP
        position, starts = np.arange(width), lengths.cumsum() - lengths
        own = (position >= shared) & (position < shared + lengths[:, None])
        places = np.where(own, starts[:, None] + position, np.where(position < shared, position, 0))
        back = np.concatenate([np.arange(shared), np.flatnonzero(own)])
        return cls(torch.from_numpy(places).to(device), torch.from_numpy(back).to(device))


def _unpacked_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, packing: _Unpacking, **options: Any
) -> tuple[Tensor, None]:
    """The same in one call. A GPU would wait on Python for a call per length, and padding costs it little."""
    queries, keys, values = (part[0].transpose(0, 1)[packing.places].transpose(1, 2) for part in (query, key, value))
    states = nn.functional.scaled_dot_product_attention(
        queries, keys, values, is_causal=True, scale=options["scaling"], enable_gqa=keys.shape[1] != queries.shape[1]
    )
    return states.transpose(1, 2).flatten(0, 1).index_select(0, packing.back)[None], None


transformers.AttentionInterface.register(_PACKED, _packed_attention)
transformers.AttentionInterface.register(_UNPACKED, _unpacked_attention)


class AnswerDecoder:
    def __init__(self, decoder: Any) -> None:
        config = decoder.config
        self._decoder, self._own_attention = decoder, attention_of(config)
        self.packs = (
            config.model_type in _PLAIN_FAMILIES
            and not getattr(config, "sliding_window", None)
            and not config.attention_dropout
        )
        self.one_call: bool | None = None  # a layer; by default, anywhere but on a CPU
        self._answers: Tensor | None = None  # their places in the packed row
        self._tokens = 0
        if self.packs:
            last = decoder.layers[-1]
            last.forward = self._last_layer
            last.self_attn.q_proj.register_forward_pre_hook(self._narrow)
            last.self_attn.q_proj.register_forward_hook(self._widen)
            last.self_attn.o_proj.register_forward_pre_hook(self._narrow)

    def _last_layer(self, hidden_states: Tensor, **options: Any) -> Tensor:
        """At the answers alone. Nothing reads its other outputs, and with few layers they are half the arithmetic."""
        layer = self._decoder.layers[-1]
        if (answers := self._answers) is None:
            return type(layer).forward(layer, hidden_states, **options)

        def narrowed(states: Tensor) -> Tensor:
            attended = layer.self_attn(hidden_states=layer.input_layernorm(states), **options)[0]
            states = states.index_select(1, answers) + attended
            return states + layer.mlp(layer.post_attention_layernorm(states))

        return call_as(layer, narrowed, hidden_states)

    def _narrow(self, block: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
        return None if self._answers is None else (inputs[0].index_select(1, self._answers),)

    def _widen(self, block: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if self._answers is None:
            return output
        return output.new_zeros(1, self._tokens, output.shape[-1]).index_copy(1, self._answers, output)

    def release(self) -> None:
        """Until the next `answer_states`, the decoder is as transformers made it."""
        self._answers = None
        set_attention(self._decoder.config, self._own_attention)

    def answer_states(self, embedded: Tensor, lengths: np.ndarray, shared: int) -> Tensor:
        """[prompts, width], from [tokens, width]: `shared` tokens that begin every prompt, then each one's own."""
        device = embedded.device
        if not self.packs:
            # Padding goes on the right, where causal attention never looks, so no mask is needed.
            padded = nn.utils.rnn.pad_sequence(list(embedded.split(lengths.tolist())), batch_first=True)
            states = self._decoder(inputs_embeds=padded, use_cache=False).last_hidden_state
            return states[torch.arange(len(lengths), device=device), torch.from_numpy(lengths - 1).to(device)]
        positions = np.concatenate([np.arange(shared), *(shared + np.arange(length) for length in lengths)])
        runs = [(len(list(equal)), length) for length, equal in itertools.groupby(lengths.tolist())]
        # These stay in place for the backward pass, in which gradient checkpointing runs the layers again.
        self._answers, self._tokens = torch.from_numpy(shared + lengths.cumsum() - 1).to(device), len(embedded)
        one_call = device.type != "cpu" if self.one_call is None else self.one_call
        set_attention(self._decoder.config, _UNPACKED if one_call else _PACKED)
        return self._decoder(
            inputs_embeds=embedded[None],
            position_ids=torch.from_numpy(positions).to(device)[None],
            use_cache=False,
            packing=_Unpacking.of(lengths, shared, device) if one_call else _Packing(shared, runs),
        ).last_hidden_state[0]
