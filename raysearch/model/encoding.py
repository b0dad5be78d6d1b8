"""A frozen encoder's features, to and from the cache."""

import numpy as np
import torch
from torch import Tensor

from raysearch.data.cache import Encode
from raysearch.model.backbone import Backbone


def frozen_encoder(backbone: Backbone, device: torch.device) -> Encode:
    """Clips go through one at a time, so that a clip's features never depend on its neighbours."""
    encoder = backbone.load_encoder().to(device).eval()

    def encode(samples: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            features = backbone.encode(encoder, [samples])[0].contiguous().cpu()
        # NumPy has no bfloat16, so its bits are kept as integers.
        return (features.view(torch.int16) if features.dtype == torch.bfloat16 else features).numpy()

    return encode


def from_cache(features: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(np.array(features))
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor
