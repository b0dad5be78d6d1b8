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
    """Return the ids of the tokens that the model writes after each embedded prompt [tokens, width].

    transformers' `generate` cannot be used, since the encoder is not loaded. A `temperature` of 0 decodes greedily.
    """
    embedded = nn.utils.rnn.pad_sequence(list(prompts), batch_first=True, padding_side="left")
    lengths = torch.tensor([len(prompt) for prompt in prompts], device=embedded.device)
    positions = torch.arange(embedded.shape[1], device=embedded.device) - (embedded.shape[1] - lengths)[:, None]
    mask = (positions >= 0).long()
    positions = positions.clamp(min=0)
    cache = None
    generated: list[list[int]] = [[] for _ in prompts]
    unfinished = set(range(len(prompts)))
    for _ in range(max_tokens):
        output = decoder(
            inputs_embeds=embedded, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
        )
        logits = head(output.last_hidden_state[:, -1]).float().cpu()
        tokens = logits.argmax(dim=-1)
        if temperature:
            tokens = torch.multinomial((logits / temperature).softmax(dim=-1), 1, generator=generator)[:, 0]
        unfinished = {row for row in unfinished if int(tokens[row]) not in stop_ids}
        if not unfinished:
            break
        for row in unfinished:
            generated[row].append(int(tokens[row]))
        embedded = decoder.get_input_embeddings()(tokens.to(mask.device))[:, None]
        cache = output.cache
        mask = nn.functional.pad(mask, (0, 1), value=1)
        positions = positions[:, -1:] + 1
    return generated
