"""The Whisper-style encoder that all backbones share, run on a clip's own frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from raysearch.data.cache import Encode
from raysearch.model.backbone import Backbone


def encoder_states(encoder: Any, mel: Tensor, frames: Sequence[int]) -> tuple[Tensor, list[int]]:
    """The last layer's output [clips, positions, width], before its norm, and each clip's positions.

    The encoders' own `forward` insists on 30 s of input, so their layers are called from here.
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
    for layer in encoder.layers:
        hidden = layer(hidden, mask)
    return hidden, lengths


def encode_clips(backbone: Backbone, encoder: nn.Module, clips: Sequence[np.ndarray]) -> list[Tensor]:
    mels = [backbone.mel(samples).T for samples in clips]
    mel = nn.utils.rnn.pad_sequence(mels, batch_first=True).transpose(1, 2)
    frames = [backbone.mel_frames(len(samples)) for samples in clips]
    return backbone.encode(encoder, mel.to(next(encoder.parameters()).device), frames)


def frozen_encoder(backbone: Backbone, device: torch.device) -> Encode:
    """Clips go through one at a time, so that a clip's features never depend on its neighbours."""
    encoder = backbone.load_encoder().to(device).eval()

    def encode(samples: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            features = encode_clips(backbone, encoder, [samples])[0].contiguous().cpu()
        # NumPy has no bfloat16, so its bits are kept as integers.
        return (features.view(torch.int16) if features.dtype == torch.bfloat16 else features).numpy()

    return encode


def from_cache(features: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(np.array(features))
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
