"""Uses of torch's private parts."""

import functools
import platform
from collections.abc import Callable

import torch
from torch import Tensor


def frozen_product(weight: Tensor, bias: Tensor | None, rows: int) -> Callable[[Tensor], Tensor]:
    """Return a function that applies a frozen linear layer to blocks of that many `rows`.

    In float32 torch multiplies with MKL, which runs at half speed on AMD's CPUs, and lays the weight out anew in every
    call. oneDNN, which torch also has, does neither.
    """
    is_x86 = weight.device.type == "cpu" and platform.machine() == "x86_64"
    if not (is_x86 and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
        return functools.partial(torch.nn.functional.linear, weight=weight, bias=bias)
    laid_out = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return lambda block: torch.ops.mkldnn._linear_pointwise(block, laid_out, bias, "none", [], "")
