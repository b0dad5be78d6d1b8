"""A backbone whose weights find no room on a node that has GPU_IS_OCCUPIED set."""

import os

import torch

from raysearch.model.composed import Composed


class OnAnOccupiedGpu(Composed):
    def load(self, with_encoder, weights=True):
        if weights and os.environ.get("GPU_IS_OCCUPIED"):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return super().load(with_encoder, weights)
