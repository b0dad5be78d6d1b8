"""The window lengths of an export of format 1, which does not record how long its training clips were.

A probe stores the mean of its training features. Where those begin with Whisper's layer 0, that is mostly the
mean of the position embedding over the training clips, and so it tells their length.
"""

from collections.abc import Mapping

import numpy as np

from raysearch.config.sections import MAX_CLIP_SECONDS, ON_ANY_ENCODER
from raysearch.config.spec import Spec
from raysearch.optional_dependencies import require_train_extra
from raysearch.runs.records import SPEECH_WEIGHTS

ASSUMED_SECONDS = 3.0  # the typical length in most corpora of emotional speech
LONGEST_FACTOR = 1.75  # of the typical length
WHISPER_WIDTHS = (384, 512, 768, 1024, 1280)
POSITIONS_A_SECOND = 50
CLEAR_FIT = 0.8  # the best length's error, as a share of the median length's, below which it is believed


def with_window_lengths(spec: Spec, adapter: Mapping[str, bytes]) -> Spec:
    """Return the spec with estimated window lengths.

    A published speech-LLM was trained on clips of any length up to its limit, so its adapters keep that limit.
    """
    if spec.model.backbone not in (*ON_ANY_ENCODER, "probe"):
        return spec
    typical = _typical_seconds(_training_mean(adapter)) or ASSUMED_SECONDS
    lengths = {
        "data.window.typical_seconds": max(typical, 0.5),
        "data.window.longest_seconds": min(max(round(LONGEST_FACTOR * typical, 2), 1.0), MAX_CLIP_SECONDS),
    }
    return spec.with_settings(lengths)


def _training_mean(adapter: Mapping[str, bytes]) -> np.ndarray:
    require_train_extra("safetensors")
    import safetensors

    tensors = dict(safetensors.deserialize(adapter[SPEECH_WEIGHTS])) if SPEECH_WEIGHTS in adapter else {}
    mean = tensors.get("linear_head.mean") or tensors.get("projector.mean")
    return np.frombuffer(mean["data"], np.float32) if mean and mean["dtype"] == "F32" else np.zeros(0)


def _typical_seconds(training_mean: np.ndarray) -> float | None:
    for width in WHISPER_WIDTHS:
        if width <= len(training_mean):
            residuals = training_mean[:width] - _mean_position_embeddings(width)
            errors = np.abs(residuals - np.median(residuals, axis=1, keepdims=True)).mean(axis=1)
            if errors.min() < CLEAR_FIT * np.median(errors):
                return (int(errors.argmin()) + 1) / POSITIONS_A_SECOND
    return None


def _mean_position_embeddings(width: int) -> np.ndarray:
    """[lengths, width]: the mean of Whisper's fixed sinusoids over a clip of each number of positions."""
    positions = np.arange(round(MAX_CLIP_SECONDS * POSITIONS_A_SECOND))
    angles = np.outer(positions, np.geomspace(1, 1e-4, width // 2))
    return np.hstack([np.sin(angles), np.cos(angles)]).cumsum(axis=0) / (positions + 1)[:, None]
