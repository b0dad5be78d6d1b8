"""What a trial will need, from a model built on the meta device. No weight is read."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from raysearch.config.spec import Spec
from raysearch.data.audio import SAMPLE_RATE
from raysearch.data.batches import Layout
from raysearch.data.utterances import Utterance
from raysearch.model.backbone import Backbone
from raysearch.model.backbones import backbone_for
from raysearch.model.network import Network
from raysearch.schema import Record

_PROMPT_TOKENS = 64  # a chat template, the question and the options
_HIDDEN_COPIES, _FEED_FORWARD_COPIES = 20, 5  # per layer and token, kept for the backward pass, LoRA's included


class Footprint(Record):
    parameters: int
    trainable_parameters: int
    memory_per_worker: dict[str, int]  # in bytes, by what holds them
    cache_bytes: int
    checkpoint_bytes: int


def _count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _layer_activations(layers: int, hidden: int, feed_forward: int, checkpointing: bool) -> int:
    one = _HIDDEN_COPIES * hidden + _FEED_FORWARD_COPIES * feed_forward
    return layers * hidden + one if checkpointing else layers * one


def _activations(spec: Spec, network: Network, samples: int) -> int:
    """Numbers held for a micro-batch in which every clip is the longest."""
    model, backbone, text = spec.model, network.backbone, network.parts.decoder.config
    transcript = model.max_transcript_tokens if model.modality == "multimodal" else 0
    feed_forward = getattr(text, "intermediate_size", None) or 4 * text.hidden_size
    per_token = _layer_activations(text.num_hidden_layers, text.hidden_size, feed_forward, model.gradient_checkpointing)
    numbers = (backbone.audio_tokens(samples) + _PROMPT_TOKENS + transcript) * per_token + 6 * text.vocab_size
    encoder: Any = network.parts.encoder
    if encoder is not None:
        feed_forward, hidden = encoder.layers[0].fc1.weight.shape
        per_frame = _layer_activations(len(encoder.layers), hidden, feed_forward, model.gradient_checkpointing)
        numbers += backbone.mel_frames(samples) // 2 * per_frame
    return int(numbers * Layout.of(spec.train.batch_size, spec.resources).micro_batch_size)


def _cache_bytes(backbone: Backbone, network: Network, utterances: Sequence[Utterance]) -> int:
    width = next(layer for layer in network.parts.projector.modules() if isinstance(layer, nn.Linear)).in_features
    tokens = sum(backbone.audio_tokens(round(utterance.seconds * SAMPLE_RATE)) for utterance in utterances)
    return tokens * width * backbone.dtype.itemsize


def footprint(spec: Spec, utterances: Sequence[Utterance]) -> Footprint:
    """Parameters, and bytes of memory per worker and of disk. The activations are an estimate."""
    backbone, resources = backbone_for(spec.model), spec.resources
    with torch.device("meta"):
        network, published = (
            Network(backbone, weights=False),
            backbone.load(with_encoder=True, weights=False).root,
        )
    trainable, size = sum(weight.numel() for weight in network.trainable().values()), backbone.dtype.itemsize

    def shards(from_stage: int) -> int:
        return resources.workers_per_trial if resources.zero_stage >= from_stage else 1

    longest = round(max(utterance.seconds for utterance in utterances) * SAMPLE_RATE)
    optimiser = 12 * trainable // shards(1)  # master weights and two moments, in float32
    memory = {
        "weights": size * _count(network) // shards(3),
        "gradients": 4 * trainable // shards(2),
        "optimiser": 0 if resources.offload_optimizer else optimiser,
        "average": 4 * trainable if spec.train.weight_average else 0,
        "activations": size * _activations(spec, network, longest),
    }
    return Footprint(
        parameters=_count(published),
        trainable_parameters=trainable,
        memory_per_worker=memory | {"total": sum(memory.values()), "offloaded": optimiser - memory["optimiser"]},
        cache_bytes=0 if spec.model.train_encoder else _cache_bytes(backbone, network, utterances),
        checkpoint_bytes=4 * trainable,
    )
