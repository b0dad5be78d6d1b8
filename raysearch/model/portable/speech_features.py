"""Runs a speech encoder, pools each clip into a few vectors, and maps those to another model's width or to labels."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.functional import gelu

OUTPUT_SCALE = 0.2  # brings the projector's first outputs to the size of token embeddings
CORRECTION_SCALE = 0.3  # of a trained model's logits, where they are added to the probe's


def empty_encoder(config: Any) -> Any:
    if config.model_type == "whisper":
        return transformers.models.whisper.modeling_whisper.WhisperEncoder(config)
    return transformers.AutoModel.from_config(config, dtype=torch.get_default_dtype())


def whisper_states(
    encoder: Any, mel: Tensor, frames: Sequence[int], kept: Sequence[int] = ()
) -> tuple[list[Tensor], list[int]]:
    """Return the states [clips, positions, width] of the `kept` layers and the last one, and each clip's length.

    The last layer's states are those before the final norm. Whisper-style encoders' own `forward` insists on 30 s of
    input, so their layers are called from here.
    """
    lengths = [(count - 1) // 2 + 1 for count in frames]
    hidden = gelu(encoder.conv2(gelu(encoder.conv1(mel.to(encoder.conv1.weight.dtype)))))
    hidden = hidden.transpose(1, 2)[:, : max(lengths)]
    positions = torch.arange(max(lengths), device=mel.device)
    hidden = (hidden + encoder.embed_positions(positions)).to(hidden.dtype)
    mask = None
    if min(lengths) < max(lengths):
        padding = positions >= torch.tensor(lengths, device=mel.device)[:, None]
        mask = (padding * torch.finfo(hidden.dtype).min).to(hidden.dtype)[:, None, None, :]
        mask = mask.expand(-1, 1, max(lengths), -1)
    states = []
    for number, layer in enumerate(encoder.layers):
        if number in kept:
            states.append(hidden)
        hidden = layer(hidden, mask)
    return [*states, hidden], lengths


def whisper_layers(encoder: Any, mel: Tensor, frames: Sequence[int], layers: Sequence[int]) -> list[Tensor]:
    """Return each clip's states [positions, layers x width]. The encoder must end at the last of `layers`."""
    (*earlier, last), lengths = whisper_states(encoder, mel, frames, layers)
    states = torch.cat([*earlier, encoder.layer_norm(last)], dim=-1)
    return [clip_states[:length] for clip_states, length in zip(states, lengths, strict=True)]


def waveform_layers(encoder: Any, clip: Tensor, layers: Sequence[int]) -> Tensor:
    """Return one clip's states [positions, layers x width] from wav2vec2 or a similar encoder.

    The clip goes through alone, since padding would change these encoders' first norm.
    """
    output = encoder(clip[None].to(encoder.device, encoder.dtype), output_hidden_states=len(layers) > 1)
    states = [output.hidden_states[number] for number in layers] if len(layers) > 1 else [output.last_hidden_state]
    return torch.cat(states, dim=-1)[0]


def pooled(states: Tensor, time_bins: int, spread: bool = False) -> Tensor:
    """Return a clip's mean in each of that many equal bins, its overall mean, and with `spread` its deviation."""
    parts = []
    if time_bins:
        parts.append(nn.functional.adaptive_avg_pool1d(states.T, time_bins).T)
    parts.append(states.mean(dim=0, keepdim=True))
    if spread:
        parts.append(states.std(dim=0, keepdim=True, correction=0))
    return torch.cat(parts)


class Projector(nn.Module):
    """Standardises the features by the training data's statistics, mixes their layers, and maps them to a width."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, output_width: int, layers: int = 1) -> None:
        super().__init__()
        self.linear = nn.Linear(width, output_width)
        self.mix = nn.Parameter(torch.zeros(layers)) if layers > 1 else None
        self.register_buffer("mean", torch.zeros(layers * width))
        self.register_buffer("deviation", torch.ones(layers * width))

    def forward(self, features: Tensor) -> Tensor:
        standard = ((features - self.mean) / self.deviation).to(self.linear.weight.dtype)
        if self.mix is not None:
            standard = self.mix.softmax(dim=0) @ standard.unflatten(-1, (len(self.mix), -1))
        return OUTPUT_SCALE * self.linear(standard)


class LinearProbe(nn.Module):
    """A linear probe: a logistic regression on a clip's features. It is fitted beforehand, and never trained."""

    mean: Tensor
    weight: Tensor
    bias: Tensor
    words_mean: Tensor
    words_weight: Tensor

    def __init__(self, width: int, labels: int, spread: bool, words_width: int = 0) -> None:
        """With `spread` it reads a clip's last two tokens (mean and deviation), and otherwise the mean of all.

        `words_width` is the number of a transcript's features, if it reads those too.
        """
        super().__init__()
        self._spread = spread
        if spread:
            width *= 2
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("weight", torch.zeros(labels, width))
        self.register_buffer("bias", torch.zeros(labels))
        self._reads_words = words_width > 0
        if self._reads_words:
            self.register_buffer("words_mean", torch.zeros(words_width))
            self.register_buffer("words_weight", torch.zeros(labels, words_width))

    def _input(self, tokens: Tensor) -> Tensor:
        return tokens[-2:].flatten().float() if self._spread else tokens.float().mean(dim=0)

    def forward(self, clips: Sequence[Tensor], correction: Tensor | None = None, words: Tensor | None = None) -> Tensor:
        """Return logits [clips, labels] from each clip's [tokens, width], and from `words` [clips, words_width].

        `correction` is a trained model's logits.
        """
        inputs = torch.stack([self._input(tokens) for tokens in clips])
        centred = inputs.to(self.mean.device) - self.mean.float()
        logits = nn.functional.linear(centred, self.weight.float(), self.bias.float())
        if self._reads_words:
            if words is None:
                raise ValueError("This probe reads words, and was given none.")
            centred_words = words.to(self.mean.device) - self.words_mean.float()
            logits = logits + nn.functional.linear(centred_words, self.words_weight.float())
        return logits if correction is None else logits + CORRECTION_SCALE * correction
