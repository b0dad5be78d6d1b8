"""Fits each training step into the memory that its device has.

The plans are tried from the fastest to the smallest, and none of them changes the objective:

1. A rank takes its whole share of the batch at once, and recomputes as few layers as it can in the backward pass.
2. It keeps every activation, and cuts the batch into micro-batches. A penalty then needs a first pass over all of them.
3. It takes one utterance at a time, and again recomputes as few layers as it can.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.examples import Examples
from raysearch.model.network import Network
from raysearch.training.batches import Layout
from raysearch.training.engine import Engine, device_for

if TYPE_CHECKING:
    from raysearch.config.spec import Spec

# The share of the free memory that a step plans to use: at first, and after each time that memory has run out.
MEMORY_SHARES = (0.85, 0.5, 0.0)
_RECOMPUTED_SHARES = np.linspace(0, 1, 17).tolist()
# How many activations of each width a layer keeps per position for the backward pass, LoRA's included.
_HIDDEN_TENSORS = 20
_FEED_FORWARD_TENSORS = 5
_VOCABULARY_TENSORS = 6
_ENCODER_STRIDE = 2  # mel frames for each of the encoder's positions
_BYTES_PER_TRAINED_WEIGHT = 20  # of its gradient, two moments, a master copy and an average, in float32


@dataclass(frozen=True)
class _Stack:
    """The sizes of a transformer's layers."""

    layers: int
    hidden: int
    feed_forward: int

    @classmethod
    def of(cls, module: Any) -> _Stack:
        """Read them from the configuration. A module that has none counts for nothing."""
        config = getattr(module, "config", None)
        hidden = getattr(config, "hidden_size", 0)
        feed_forward = getattr(config, "encoder_ffn_dim", None) or getattr(config, "intermediate_size", None)
        return cls(getattr(config, "num_hidden_layers", 0), hidden, feed_forward or 4 * hidden)

    def kept(self, recomputed_share: float) -> int:
        """Return how many numbers are held for each position. A recomputed layer keeps only its input."""
        per_layer = _HIDDEN_TENSORS * self.hidden + _FEED_FORWARD_TENSORS * self.feed_forward
        recomputed = math.ceil(recomputed_share * self.layers)
        return recomputed * self.hidden + max(self.layers - recomputed, 1) * per_layer


@dataclass(frozen=True)
class StepPlan:
    layout: Layout
    recomputed_share: float  # of the layers, which gradient checkpointing computes again
    activation_bytes: int  # an estimate, for the largest micro-batch


class StepPlanner:
    """Chooses the micro-batch and the gradient checkpointing of each step, within what the spec sets."""

    def __init__(self, spec: Spec, network: Network, budget: float) -> None:
        """`budget` is the bytes that activations may take. It must be the same on every rank."""
        self._budget = budget
        self._largest = Layout.of(spec.train.batch_size, spec.resources)
        self._checkpointing = spec.model.gradient_checkpointing
        self._backbone = network.backbone
        self._decoder = _Stack.of(network.parts.decoder)
        self._encoder = _Stack.of(network.parts.encoder)
        self._vocabulary = network.parts.head.out_features
        self._packs = network.packs

    def _choices(self) -> Iterator[tuple[Layout, float]]:
        """Yield layouts with their shares of recomputed layers, from the fastest to the one that needs least memory."""
        shares = _RECOMPUTED_SHARES if self._checkpointing is None else [float(self._checkpointing)]
        layout = self._largest
        for share in shares:
            yield layout, share
        rows = layout.micro_batch_size * layout.accumulation
        while layout.micro_batch_size > 1:
            accumulation = math.ceil(rows / (layout.micro_batch_size - 1))
            layout = replace(layout, micro_batch_size=math.ceil(rows / accumulation), accumulation=accumulation)
            yield layout, shares[0]
        for share in shares:
            yield layout, share

    def _activation_bytes(self, lengths: np.ndarray, frames: np.ndarray, recomputed_share: float) -> int:
        decoded = lengths.sum() if self._packs else lengths.max() * len(lengths)
        numbers = int(decoded) * self._decoder.kept(recomputed_share)
        numbers += int(frames.max()) * len(frames) * self._encoder.kept(recomputed_share)
        numbers += len(lengths) * _VOCABULARY_TENSORS * self._vocabulary
        return numbers * self._backbone.dtype.itemsize

    def plan(self, lengths: np.ndarray, seconds: np.ndarray) -> StepPlan:
        """Return the fastest plan that fits prompts of these `lengths` in tokens, or else the smallest plan."""
        mel_frames = np.array([self._backbone.mel_frames(round(duration * SAMPLE_RATE)) for duration in seconds])
        frames = mel_frames // _ENCODER_STRIDE
        for layout, share in self._choices():
            micro_batches = [rows for rows in layout.cut(np.arange(len(lengths)), lengths) if len(rows)]
            needed = max(self._activation_bytes(lengths[rows], frames[rows], share) for rows in micro_batches)
            if needed <= self._budget:
                break
        return StepPlan(layout, share, needed)

    def plan_for(self, examples: Examples, rows: np.ndarray) -> StepPlan:
        return self.plan(examples.lengths[rows], np.array([examples.windows.clips[row].seconds for row in rows]))


def device_memory(spec: Spec) -> int:
    """Return the bytes that a worker on this machine has: its share of a GPU, or else the machine's memory."""
    if device_for(spec).type == "cuda":
        return int(torch.cuda.mem_get_info()[1] * (spec.resources.gpus_per_worker or 1))
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _free_memory(spec: Spec, network: Network) -> int:
    """On a CPU, other processes are left out of account, so that a trial and its replay cut their batches alike."""
    if device_for(spec).type != "cuda":
        return device_memory(spec) - sum(weight.nbytes for weight in network.parameters())
    in_use = torch.cuda.memory_allocated()
    unused_on_card = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - in_use
    return min(unused_on_card, device_memory(spec) - in_use)


def planner_for(engine: Engine, spec: Spec, times_out_of_memory: int = 0) -> StepPlanner:
    """Return a planner for the rank that has least memory. All ranks call this together."""
    network = engine.network
    trained = sum(weight.numel() for weight in network.trainable().values())
    free_by_rank = np.zeros(engine.world_size)
    free_by_rank[engine.rank] = _free_memory(spec, network) - _BYTES_PER_TRAINED_WEIGHT * trained
    share = MEMORY_SHARES[min(times_out_of_memory, len(MEMORY_SHARES) - 1)]
    return StepPlanner(spec, network, share * engine.total(free_by_rank).min())
