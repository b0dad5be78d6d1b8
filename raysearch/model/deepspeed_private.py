"""Every use of DeepSpeed's private parts. DeepSpeed is not imported here, since plain training must do without it."""

from typing import Any

import torch
from torch import Tensor


def full_shape(parameter: Tensor) -> torch.Size:
    """Return a parameter's unsharded shape. ZeRO stage 3 empties a parameter and keeps its shape beside it."""
    return torch.Size(getattr(parameter, "ds_shape", parameter.shape))


def local_shard(parameter: Any) -> Tensor:
    """Return this rank's part of a stage-3 parameter. `safe_set_local_fp32_param` sets only the optimiser's copy."""
    return parameter.ds_tensor.data


def skip_shared_memory_operator(deepspeed: Any) -> None:
    """Keep DeepSpeed from compiling this operator at its first start on a CPU, which would need a compiler."""
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def forget_running_modules(deepspeed: Any) -> None:
    """Clear DeepSpeed's stack of running modules.

    Gradient checkpointing breaks off a layer's second pass. Stage 3 would then hold that layer and its model for ever.
    """
    deepspeed.runtime.zero.parameter_offload.FWD_MODULE_STACK.clear()
