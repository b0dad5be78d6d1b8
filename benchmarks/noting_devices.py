"""Qwen2-Audio for the two-rank search of `gpu.py`, with a note of where the ranks of a trial put their model."""

import json
import uuid

import torch
import torch.distributed as dist

from raysearch.features.cache import cache_root
from raysearch.model.backbone import Parts
from raysearch.model.speech_llms import Qwen2Audio


class NotingDevices(Qwen2Audio):
    def load(self, with_encoder: bool, weights: bool = True) -> Parts:
        """This is before DeepSpeed's engine starts, which would choose the device by itself."""
        if weights and dist.is_initialized():
            devices = [""] * dist.get_world_size()
            dist.all_gather_object(
                devices, str(torch.empty(1, device="cuda" if torch.cuda.is_available() else "cpu").device)
            )
            (folder := cache_root() / "devices").mkdir(parents=True, exist_ok=True)
            (folder / f"{uuid.uuid4().hex}.json").write_text(json.dumps(devices))
        return super().load(with_encoder, weights)
