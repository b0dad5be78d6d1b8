"""The DeepSpeed engine on a process group of one rank, without Ray, beside the engine that uses plain torch."""

import os
from typing import Any

import torch
import torch.distributed as dist

from benchmarks.step import DEVICE, Job, cached_examples
from raysearch.corpus.utterances import cells_of
from raysearch.model.network import Network
from raysearch.training.deepspeed_engine import DeepSpeedEngine
from raysearch.training.engine import TorchEngine
from raysearch.training.state import State
from raysearch.training.step import train_step
from raysearch.training.trainer_state import TrainerState


def update(job: Job, stage: int | None) -> torch.Tensor:
    """Return how the job's steps move the weights, under that ZeRO stage or else under plain torch."""
    spec: Any = job.spec(dropout=0)
    spec.train.optimizer = "sgd"  # Adam would blow the rounding of small gradients up
    spec.resources.zero_stage = stage
    spec.resources.deepspeed = {}
    with cached_examples(job, spec) as (backbone, examples, _):
        engine_class = TorchEngine if stage is None else DeepSpeedEngine
        engine = engine_class(spec, lambda: Network(backbone), examples.batch([0]))
        first = engine.network.random_weights(0)
        engine.load(State(first))
        engine.network.train()
        trainer = TrainerState(spec)
        for rows in job.batches:
            train_step(engine, spec, examples, cells_of(examples.utterances, spec.data), rows, trainer, 0.1)
        weights = engine.weights()
        moved = torch.cat([(weights[name].cpu() - first[name]).flatten() for name in first])
        engine.close()
    return moved


def differences(job: Job) -> dict[int, float]:
    """Return, by stage, the distance from plain torch's update as a share of its norm. Call it in a new process."""
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    backend = "nccl" if DEVICE == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=f"file://{job.folder}/group", rank=0, world_size=1)
    try:
        plain = update(job, None)
        return {stage: float((update(job, stage) - plain).norm() / plain.norm()) for stage in (2, 3)}
    finally:
        dist.destroy_process_group()
