"""Base weights in 4 bits, through bitsandbytes."""

import importlib
import importlib.util
import logging
import sys
from typing import Any

import torch
import transformers

FOUR_BIT_BYTES = (4 + 8 / 64 + 32 / 64 / 256) / 8  # a weight, its block's scale, and that scale's own


def import_bitsandbytes() -> None:
    """Import bitsandbytes, with the `kernels` package hidden from it. Call this before PEFT imports it.

    On some CPUs its import would otherwise ask the hub for a compiled kernel, which training cannot use.
    """
    if "bitsandbytes" in sys.modules or importlib.util.find_spec("bitsandbytes") is None:
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
    modules: dict[str, Any] = sys.modules
    kernels = modules.get("kernels")
    modules["kernels"] = None
    try:
        importlib.import_module("bitsandbytes")
    finally:
        del modules["kernels"]
        if kernels:
            modules["kernels"] = kernels


def in_four_bits(wanted: bool, dtype: torch.dtype, *kept: str) -> dict[str, Any]:
    """Return the options of `load_weights` for QLoRA's NF4. The modules that are `kept` are not quantised."""
    if not wanted:
        return {}
    import_bitsandbytes()
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=list(kept) or None,  # by default, the head
    )
    return {"quantization_config": config}


def rounded_to_four_bits(weight: torch.Tensor) -> torch.Tensor:
    """Return the values that a layer computes with when it is loaded with `in_four_bits`."""
    import_bitsandbytes()
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    return dequantize_4bit(*quantize_4bit(weight, compress_statistics=True, quant_type="nf4"))
