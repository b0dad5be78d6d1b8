"""Writes a speech probe as one ONNX model, from a window's samples to its labels' log-probabilities."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raysearch.errors import TrainingError
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.adapter import adapter_weights
from raysearch.model.backbone import CONVOLUTION_MARGIN, HOP, WINDOW_FRAMES, Backbone
from raysearch.model.composed import Composed
from raysearch.model.portable.speech_features import pooled, waveform_layers, whisper_layers
from raysearch.onnx_runtime import onnx_session

TOLERANCE = 1e-3  # of a probability, between the ONNX model and the one that was confirmed


def has_onnx_form(backbone: Backbone) -> bool:
    """Return whether the backbone is a probe in float32 that only hears, on the encoder of `composed`."""
    is_speech_probe = backbone.settings.backbone == "probe" and not backbone.reads_words
    return is_speech_probe and isinstance(backbone.encoding, Composed) and backbone.dtype == torch.float32


class _LogMel(nn.Module):
    """What `Backbone.mels` computes, in operations that ONNX has. Its Fourier transform is a convolution."""

    basis: Tensor
    filters: Tensor

    def __init__(self, extractor: Any) -> None:
        super().__init__()
        self._size = extractor.n_fft
        window = torch.hann_window(self._size, dtype=torch.float64).numpy()
        waves = np.fft.rfft(np.diag(window)).T  # [frequencies, samples]
        basis = np.vstack([waves.real, waves.imag])[:, None]
        self.register_buffer("basis", torch.tensor(basis, dtype=torch.float32))
        self.register_buffer("filters", torch.tensor(extractor.mel_filters.T, dtype=torch.float32))

    def forward(self, samples: Tensor) -> tuple[Tensor, Any]:
        """Return the encoder's input [1, bins, frames], and how many of the frames the clip itself has."""
        frames: Any = (samples.shape[0] + HOP - 1) // HOP  # a tensor, while the model is traced
        padded_frames = (frames + 2 * CONVOLUTION_MARGIN).clamp(max=WINDOW_FRAMES)
        padded = nn.functional.pad(samples, (0, (2 * CONVOLUTION_MARGIN + 1) * HOP))[: padded_frames * HOP]
        centred = nn.functional.pad(padded[None, None], (self._size // 2, self._size // 2), mode="reflect")
        real, imaginary = nn.functional.conv1d(centred, self.basis, stride=HOP)[..., :-1].chunk(2, dim=1)
        power = real**2 + imaginary**2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        # Whisper's scaling, with a floor at 80 dB below the peak.
        mel = (torch.maximum(levels, levels.max() - 8) + 4) / 4
        return mel[..., : frames + CONVOLUTION_MARGIN], frames


class _FromSamples(nn.Module):
    def __init__(self, source: Composed, encoder: nn.Module, linear_head: nn.Module) -> None:
        super().__init__()
        self._layers = source.layers
        self._normalises = getattr(source.feature_extractor, "do_normalize", False)
        self.log_mel = _LogMel(source.feature_extractor) if source.is_whisper else None
        self.encoder = encoder
        self.linear_head = linear_head

    def forward(self, samples: Tensor) -> Tensor:
        if self.log_mel is not None:
            mel, frames = self.log_mel(samples)
            (states,) = whisper_layers(self.encoder, mel, [frames], self._layers)
        else:
            if self._normalises:
                samples = (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
            states = waveform_layers(self.encoder, samples, self._layers)
        return self.linear_head([pooled(states, time_bins=0, spread=True)])[0].log_softmax(dim=0)


@torch.no_grad()
def save_onnx(backbone: Backbone, adapter: Mapping[str, bytes], path: Path) -> None:
    """Write the model. It is then tried on a clip of another length, since tracing could have fixed the length."""
    source = backbone.encoding
    assert isinstance(source, Composed)
    parts = backbone.load_whole()
    parts.root.load_state_dict(adapter_weights(backbone, adapter), strict=False)
    encoder: Any = parts.encoder
    random = np.random.default_rng(0)
    traced_on, tried_on = (random.normal(0, 0.1, length).astype(np.float32) for length in (SAMPLE_RATE, 23_456))
    with warnings.catch_warnings(action="ignore"):  # of values that tracing fixes, and that this exporter is old
        torch.onnx.export(
            _FromSamples(source, encoder, parts.head).eval(),
            (torch.from_numpy(traced_on),),
            str(path),
            input_names=["samples"],
            output_names=["log_probabilities"],
            dynamic_axes={"samples": {0: "length"}},
            opset_version=18,
            dynamo=False,  # the newer exporter takes many times as long
        )
    expected = parts.head(source.encode(encoder, [tried_on]))[0].softmax(dim=0).numpy()
    (scores,) = onnx_session(path).run(None, {"samples": tried_on})
    if not np.allclose(np.exp(scores), expected, rtol=0, atol=TOLERANCE):
        raise TrainingError(
            f"The ONNX form of this probe gives other answers than the probe, with torch {torch.__version__}. "
            "Install the versions in constraints.txt, and export again."
        )
