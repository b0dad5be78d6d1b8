"""Counts one step on the meta device, for `step_counts.py`. It uses only names that 6cb50da has too.

A kernel is an operator that is no view. It moves the bytes of its inputs and its outputs. Dropout, attention and
RMSNorm count as the single kernels that a GPU has for them, where the code calls torch's function for them.
"""

import json
import sys
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from raysearch.config.loading import load_spec
from raysearch.model.backbone import Prompt
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import Batch
from raysearch.model.network import Network
from raysearch.training.batches import Layout

aten = torch.ops.aten
_LOOKUPS = (aten.embedding, aten.index_select, aten.index)  # they read only what they return
_FREE = (aten._unsafe_view, aten.empty, aten.empty_like, aten.new_empty)


class Counts(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.totals: Counter[str] = Counter()

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **options or {})
        operator = function.overloadpacket
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor) and leaf.is_meta]
        if function.is_view or operator in _FREE or not outputs:
            return result
        inputs = outputs if operator in _LOOKUPS else tree_leaves(arguments)
        self.totals["kernels"] += 1
        self.totals["bytes_moved"] += sum(leaf.nbytes for leaf in [*inputs, *outputs] if isinstance(leaf, Tensor))
        if operator in (aten.mm, aten.addmm, aten.bmm):  # attention adds under 1% at these lengths
            self.totals["operations"] += 2 * result.numel() * arguments[-1].shape[-2]
        return result


def use_fused_kernels() -> None:
    """On the meta device, torch would take these apart into the many steps of their definitions."""
    functional: Any = torch.nn.functional

    def attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
        return aten._scaled_dot_product_flash_attention(query, key, value, is_causal=True)[0]

    def dropout(states: Tensor, rate: float, is_training: bool, inplace: bool = False) -> Tensor:
        return aten.native_dropout(states, rate, True)[0] if is_training else states

    def rms_norm(states: Tensor, shape: Any, weight: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(states, shape, weight, None, epsilon)  # which moves the same bytes

    functional.scaled_dot_product_attention = attention
    functional.dropout = dropout
    functional.rms_norm = rms_norm


def count(job: dict[str, Any]) -> dict[str, int]:
    """Run the passes of `train_step`, which cannot itself run here, since it reads the losses."""
    plan = job.get("plan")
    settings = {"model.name": job["model"]} | ({"resources.micro_batch_size": plan["micro_batch_size"]} if plan else {})
    spec = load_spec("recommended", settings)
    backbone = backbone_for(spec.model)
    with torch.device("meta"):
        network = Network(backbone, weights=False).train()
    for weight in network.trainable().values():
        weight.data = weight.data.float()
    if plan:
        network.recompute(plan["recomputed_share"])

    prompt = Prompt(*([1] * tokens for tokens in job["text_tokens"]))
    lengths = np.array(job["audio_tokens"])
    batches = []
    for rows in Layout.of(len(lengths), spec.resources).cut(np.arange(len(lengths)), lengths):
        features = [torch.empty(length, backbone.feature_width, dtype=backbone.dtype) for length in lengths[rows]]
        batches.append(Batch([prompt] * len(rows), features, [], list(range(7)), True))

    kept: dict[int, Any] = {}  # the storages that the backward pass needs, by their identity
    weights = {id(weight.untyped_storage()) for weight in network.parameters()}

    def keep(tensor: Tensor) -> Tensor:
        if id(storage := tensor.untyped_storage()) not in weights:
            kept[id(storage)] = storage
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        network(batches[0])
    with Counts() as counts:
        if len(batches) > 1:
            with torch.no_grad():
                for batch in batches:
                    network(batch)
        for batch in batches:
            network(batch)[:, 0].sum().backward()
    return dict(counts.totals, kept_bytes=sum(storage.nbytes() for storage in kept.values()))


if __name__ == "__main__":
    use_fused_kernels()
    print(json.dumps(count(json.loads(sys.argv[1]))))
