"""All that reaches inside DeepSpeed. It is not imported here, since plain training must do without it."""

from typing import Any

import torch
from torch import Tensor


def full_shape(parameter: Tensor) -> torch.Size:
    """ZeRO stage 3 empties a parameter and keeps its shape beside it."""
    return torch.Size(getattr(parameter, "ds_shape", parameter.shape))


def local_shard(parameter: Any) -> Tensor:
    """This rank's part of a stage-3 parameter. `safe_set_local_fp32_param` sets only the optimiser's copy."""
    return parameter.ds_tensor.data


def skip_shared_memory_operator(deepspeed: Any) -> None:
    """On a CPU, DeepSpeed otherwise compiles it at its first start, which needs a compiler."""
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def forget_running_modules(deepspeed: Any) -> None:
    """Gradient checkpointing breaks off a layer's second pass. Stage 3 would then hold it, and its model, for ever."""
    deepspeed.runtime.zero.parameter_offload.FWD_MODULE_STACK.clear()
