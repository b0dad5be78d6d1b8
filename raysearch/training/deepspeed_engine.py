"""The DeepSpeed engine, for ZeRO stages 0 to 3. It needs a process group that is already up."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import deepspeed
import numpy as np
import torch
import torch.distributed as dist
from deepspeed import utils as zero
from torch import Tensor
from transformers.integrations.deepspeed import HfDeepSpeedConfig, unset_hf_deepspeed_config

from raysearch.config.sections import Train
from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.model.backbones import backbone_for
from raysearch.model.deepspeed_private import forget_running_modules, local_shard, skip_shared_memory_operator
from raysearch.model.examples import Batch
from raysearch.model.network import Network
from raysearch.training.engine import (
    copy_out,
    device_for,
    load_torch_state,
    make_optimizer,
    set_rates,
    torch_state,
)
from raysearch.training.state import MOMENTS, State, Tensors
from raysearch.training.trainer_state import Progress

skip_shared_memory_operator(deepspeed)

_BUCKET = 5_000_000  # elements; the default of 5e8 is far more than LoRA has


def deepspeed_config(spec: Spec) -> dict[str, Any]:
    """Return DeepSpeed's configuration. What `resources.deepspeed` sets takes precedence."""
    resources = spec.resources
    stage: dict[str, Any] = {
        "stage": resources.zero_stage,
        "reduce_bucket_size": _BUCKET,
        "allgather_bucket_size": _BUCKET,
    }
    if resources.zero_stage == 3:
        stage["overlap_comm"] = False  # not supported where the caller ends the accumulation
    if resources.offload_optimizer:
        stage["offload_optimizer"] = {"device": "cpu"}
    config = {
        # `fit` cuts the batches and weighs every utterance itself, so DeepSpeed must neither count nor scale.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
        "managed_gradient_accumulation": False,
        "gradient_clipping": 0.0,  # the optimiser does it
        # Below stage 3 DeepSpeed sees only the trainable weights, which are float32 as in the plain engine.
        "bf16": {"enabled": spec.model.dtype == "bfloat16" and resources.zero_stage == 3},
        "data_types": {"grad_accum_dtype": "fp32"},
        "zero_force_ds_cpu_optimizer": False,
        "zero_allow_untested_optimizer": True,
    }
    extra = resources.deepspeed
    return config | extra | {"zero_optimization": stage | extra.get("zero_optimization", {})}


@contextlib.contextmanager
def _sharding_at_load(config: dict[str, Any]) -> Iterator[None]:
    """Under stage 3, transformers shards weights as it reads them for as long as this object lives."""
    announced = HfDeepSpeedConfig(config)
    try:
        yield
    finally:
        del announced
        unset_hf_deepspeed_config()


class DeepSpeedEngine:
    def __init__(self, spec: Spec, build: Callable[[], Network], any_batch: Batch) -> None:
        self.rank = dist.get_rank()
        self.world_size = dist.get_world_size()
        self._stage = spec.resources.zero_stage
        self._device = device_for(spec)
        config = deepspeed_config(spec)
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False, verbose=False)
        try:
            deepspeed.DeepSpeedConfig(config)
        except (ValueError, AssertionError, TypeError) as error:
            raise UserError(f"DeepSpeed refuses resources.deepspeed: {error}") from None
        if self._stage == 3:
            backbone = backbone_for(spec.model)
            if spec.model.train_encoder and self.world_size > 1 and not backbone.encodes_in_batches:
                raise UserError(
                    f"{backbone.encoder_name} takes one clip at a time, so model.train_encoder cannot go with "
                    "resources.zero_stage 3 on several workers. Use stage 2."
                )
            # DeepSpeed breaks a class whose module is first imported while it shards, so the next load would fail.
            with torch.device("meta"):
                backbone.load(spec.model.train_encoder, weights=False)
        with _sharding_at_load(config):
            self.network = build().to(self._device)  # DeepSpeed moves no buffer of a model that is already sharded
        self._parameters = self.network.trainable()
        for weight in self._parameters.values():
            weight.data = weight.data.to(torch.bfloat16 if config["bf16"]["enabled"] else torch.float32)
        self._optimizer = make_optimizer(
            self._parameters.values(), spec.train, self.total if self._stage else np.asarray
        )
        self._engine = deepspeed.initialize(model=self.network, optimizer=self._optimizer, config=config)[0]
        self._has_master_weights = self._engine.optimizer is not self._optimizer
        # Adam's moments exist only after a step. This one has a rate of 0, so it moves nothing.
        self.network.train()
        self.backward(0 * self.forward(any_batch).sum())
        self.step(spec.train, 0.0)

    def forward(self, batch: Batch) -> Tensor:
        return self._engine(batch)

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss * self.world_size)  # DeepSpeed takes the mean over ranks

    def step(self, train: Train, learning_rate: float) -> None:
        set_rates(self._optimizer, train, learning_rate)
        self._engine.step()

    def total(self, values: np.ndarray) -> np.ndarray:
        if self.world_size == 1:
            return values
        tensor = torch.tensor(values, device=self._device)
        dist.all_reduce(tensor)
        return tensor.cpu().numpy()

    @property
    def _moments(self) -> tuple[str, ...]:
        return MOMENTS if isinstance(self._optimizer, torch.optim.AdamW) else ()

    def weights(self) -> Tensors:
        named = self._parameters.items()
        if self._stage == 3:
            return {name: zero.safe_get_full_fp32_param(weight) for name, weight in named}
        return {name: weight.data for name, weight in named}

    def state(self, progress: Progress) -> State:
        if not self._has_master_weights:
            return torch_state(self._parameters, self._optimizer, progress)
        named = self._parameters.items()
        moments = {
            kind: {name: copy_out(zero.safe_get_full_optimizer_state(weight, kind)) for name, weight in named}
            for kind in self._moments
        }
        return State(
            {name: copy_out(zero.safe_get_full_fp32_param(weight)) for name, weight in named},
            moments,
            progress,
        )

    def load(self, state: State) -> None:
        if not self._has_master_weights:
            load_torch_state(self._parameters, self._optimizer, state)
            return
        for name, weight in self._parameters.items():
            value = state.weights[name].to(self._device)
            moments = {kind: state.moment(kind, name).to(self._device) for kind in self._moments}
            if self._stage == 3:
                self._load_shard(weight, value, moments)
                continue
            weight.data.copy_(value)
            zero.safe_set_full_fp32_param(weight, value)  # or the next step would undo the copy
            for kind, moment in moments.items():
                zero.safe_set_full_optimizer_state(weight, moment, kind)
        for entry in self._optimizer.state.values():
            if "step" in entry:
                entry["step"].fill_(state.progress.step)

    def _load_shard(self, weight: Tensor, value: Tensor, moments: dict[str, Tensor]) -> None:
        """Set this rank's part of a weight. DeepSpeed's `safe_set_full_*` fail if the ranks do not divide its size."""
        size = local_shard(weight).numel()

        def shard(whole: Tensor) -> Tensor:
            padded = torch.nn.functional.pad(whole.flatten(), (0, size * self.world_size - whole.numel()))
            return padded[self.rank * size : (self.rank + 1) * size]

        local_shard(weight).copy_(shard(value))
        if weight.numel():  # small parameters also stay whole on every rank
            weight.data.copy_(value)
        zero.safe_set_local_fp32_param(weight, shard(value))
        for kind, moment in moments.items():
            zero.safe_set_local_optimizer_state(weight, shard(moment), kind)

    def close(self) -> None:
        self._engine.destroy()
        forget_running_modules(deepspeed)
