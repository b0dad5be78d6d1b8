"""Reads a transcript with a frozen language model, and pools its states into two vectors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

QUESTION = "Emotion:"


def shortened(tokenizer: Any, transcript: str, max_tokens: int) -> str:
    """Return the transcript cut to that many tokens, and unable to spell a chat template's control token."""
    transcript = transcript.replace("<|", "< |")
    ids = tokenizer.encode(transcript, add_special_tokens=False)
    if len(ids) <= max_tokens:
        return transcript
    return str(tokenizer.decode(ids[:max_tokens])).rstrip("\ufffd")


def line_ids(tokenizer: Any, transcript: str, question: str = QUESTION) -> list[int]:
    """Return the token ids of the transcript in quotes, and of the question after it."""
    return list(tokenizer.encode(f'"{transcript}"\n{question}', add_special_tokens=False))


def pooled_words(decoder: Any, ids: Sequence[Sequence[int]], layers: Sequence[int]) -> Tensor:
    """Return [lines, 2, layers x width]: the mean over each line's tokens, and the state at its last one.

    The lines must be equally long, and the decoder must end at the last of `layers`. The first token is left out of
    the mean, since a causal model's state there is very large, and the same for nearly every line.
    """
    output = decoder(torch.tensor(ids, device=decoder.device), output_hidden_states=True, use_cache=False)
    states = torch.cat([output.hidden_states[layer] for layer in layers], dim=-1).float()
    return torch.stack([states[:, 1:].mean(dim=1), states[:, -1]], dim=1)
