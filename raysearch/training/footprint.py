"""What a trial will need, from a model built on the meta device. No weight is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from raysearch.corpus.utterances import Utterance
from raysearch.corpus.windows import Windows
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.backbone import Backbone
from raysearch.model.backbones import backbone_for
from raysearch.model.four_bits import FOUR_BIT_BYTES
from raysearch.model.network import Network
from raysearch.training.batches import Layout
from raysearch.training.step_memory import MEMORY_SHARES, StepPlan, StepPlanner, device_memory

if TYPE_CHECKING:
    from raysearch.config.probe_plan import ProbePlan
    from raysearch.config.spec import Spec


_PROMPT_TOKENS = 64  # a chat template, the question and the options


@dataclass(frozen=True)
class Footprint:
    parameters: int
    trainable_parameters: int
    memory_per_worker: dict[str, int]  # in bytes, by what holds them
    cache_bytes: int
    checkpoint_bytes: int
    layout: Layout  # of the largest step. It and the activations are those on this machine's GPU, or in its memory
    least_memory_per_worker: int  # with the smallest micro-batch and the most gradient checkpointing
    probe_memory: int = 0  # in the one process that fits the probes
    probe_scratch_bytes: int = 0  # of the temporary file that is kept beside the cache while probes are fitted


def _parameter_count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _worst_step(spec: Spec, network: Network, seconds: float, budget: float) -> StepPlan:
    """Return the plan for a batch in which every clip is that long, and every transcript as long as it may be."""
    tokens = network.backbone.audio_tokens(round(seconds * SAMPLE_RATE)) + _PROMPT_TOKENS
    if spec.model.modality == "multimodal":
        tokens += spec.model.max_transcript_tokens
    size = spec.train.batch_size
    return StepPlanner(spec, network, budget).plan(np.full(size, tokens), np.full(size, seconds))


def _weight_bytes(network: Network) -> int:
    quantised = 0
    if network.backbone.settings.load_in_4bit:
        linear = (layer.weight for layer in network.parts.decoder.modules() if isinstance(layer, nn.Linear))
        quantised = sum(weight.numel() for weight in linear if not weight.requires_grad)
    return network.backbone.dtype.itemsize * (_parameter_count(network) - quantised) + round(FOUR_BIT_BYTES * quantised)


def _cache_bytes(backbone: Backbone, utterances: Sequence[Utterance]) -> int:
    tokens = sum(backbone.audio_tokens(round(utterance.seconds * SAMPLE_RATE)) for utterance in utterances)
    if backbone.keeps_spread:
        tokens += len(utterances)
    return tokens * backbone.feature_width * backbone.dtype.itemsize


def _probe_bytes(backbone: Backbone, clips: Sequence[Utterance], probes: ProbePlan) -> tuple[int, int]:
    """Return the bytes that fitting the probes needs in memory, and in a temporary file."""
    from raysearch.probes.features import memory_for_probes  # the GPU checks do without its imports

    rows = sum(clip.split != "test" for clip in clips)
    width = backbone.feature_width * (2 if backbone.keeps_spread else 1)
    selections = {(tuning.get("model.probe.layers"), tuning.get("model.probe.pooling")) for tuning in probes.tunings}
    folds = len({clip.fold for clip in clips} - {0}) or 5
    return memory_for_probes(rows, width, len(selections), folds, len(backbone.labels)), 4 * rows * width


def footprint(spec: Spec, utterances: Sequence[Utterance], probes: ProbePlan | None = None) -> Footprint:
    """Count a trial's parameters, its memory per worker, and its disk space. The activations are an estimate."""
    clips = Windows.of(utterances).clips
    backbone = backbone_for(spec.model, sorted({utterance.label for utterance in utterances}))
    resources = spec.resources
    learnt = [clip for clip in clips if clip.split != "test"]  # probes learn from dev too
    cached = clips + learnt * (spec.train.copies or 0)  # an altered copy is as long as its clip
    probe_memory, probe_scratch = _probe_bytes(backbone, clips, probes) if probes else (0, 0)
    if spec.model.backbone == "probe":  # nothing is fine-tuned
        weights = backbone.feature_width * (2 if backbone.keeps_spread else 1) * len(backbone.labels)
        memory = {"probes": probe_memory, "total": probe_memory, "offloaded": 0}
        return Footprint(
            parameters=weights,
            trainable_parameters=weights,
            memory_per_worker=memory,
            cache_bytes=_cache_bytes(backbone, cached),
            checkpoint_bytes=4 * weights,
            layout=Layout.of(spec.train.batch_size, resources),
            least_memory_per_worker=probe_memory,
            probe_memory=probe_memory,
            probe_scratch_bytes=probe_scratch,
        )
    with torch.device("meta"):
        network = Network(backbone, weights=False)
        published = backbone.load(with_encoder=True, weights=False).root
    trainable = sum(weight.numel() for weight in network.trainable().values())

    def shards(from_stage: int) -> int:
        """Return the number of parts of something that ZeRO shards from that stage on."""
        return resources.workers_per_trial if resources.zero_stage >= from_stage else 1

    longest = max(clip.seconds for clip in learnt)
    optimiser = 12 * trainable // shards(1)  # master weights and two moments, in float32
    memory = {
        "weights": _weight_bytes(network) // shards(3),
        "gradients": 4 * trainable // shards(2),
        "optimiser": 0 if resources.offload_optimizer else optimiser,
        "average": 4 * trainable if spec.train.weight_average else 0,
    }
    held = sum(memory.values())
    step = _worst_step(spec, network, longest, MEMORY_SHARES[0] * (device_memory(spec) - held))
    memory["activations"] = step.activation_bytes
    if backbone.starts_from_head:
        memory["probes"] = probe_memory
    return Footprint(
        parameters=_parameter_count(published),
        trainable_parameters=trainable,
        memory_per_worker=memory | {"total": sum(memory.values()), "offloaded": optimiser - memory["optimiser"]},
        cache_bytes=_cache_bytes(backbone, cached),
        checkpoint_bytes=4 * trainable,
        layout=step.layout,
        least_memory_per_worker=held + _worst_step(spec, network, longest, 0).activation_bytes,
        probe_memory=probe_memory,
        probe_scratch_bytes=probe_scratch,
    )
