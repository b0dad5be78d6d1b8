"""Free text from embedded prompts, with or without audio in them."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def continuations(
    decoder: Any,
    head: nn.Module,
    prompts: Sequence[Tensor],
    stop_ids: Collection[int],
    max_tokens: int,
    temperature: float,
    generator: torch.Generator,
) -> list[list[int]]:
    """The new tokens after each prompt [tokens, width]. `generate` cannot be used: the encoder is not loaded."""
    embedded = nn.utils.rnn.pad_sequence(list(prompts), batch_first=True, padding_side="left")
    lengths = torch.tensor([len(prompt) for prompt in prompts], device=embedded.device)
    positions = torch.arange(embedded.shape[1], device=embedded.device) - (embedded.shape[1] - lengths)[:, None]
    mask, positions, cache = (positions >= 0).long(), positions.clamp(min=0), None
    written: list[list[int]] = [[] for _ in prompts]
    going = set(range(len(prompts)))
    for _ in range(max_tokens):
        output = decoder(
            inputs_embeds=embedded, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
        )
        logits = head(output.last_hidden_state[:, -1]).float().cpu()
        tokens = logits.argmax(dim=-1)
        if temperature:
            tokens = torch.multinomial((logits / temperature).softmax(dim=-1), 1, generator=generator)[:, 0]
        going = {row for row in going if int(tokens[row]) not in stop_ids}
        if not going:
            break
        for row in going:
            written[row].append(int(tokens[row]))
        embedded, cache = decoder.get_input_embeddings()(tokens.to(mask.device))[:, None], output.cache
        mask, positions = nn.functional.pad(mask, (0, 1), value=1), positions[:, -1:] + 1
    return written
