"""The libraries that only `raysearch[train]` and `raysearch[predict]` install."""

import importlib.util
from pathlib import Path

from raysearch.errors import UserError

_TRAINING_MODULES = ("torch", "transformers", "peft")
SEARCH_MODULES = ("ray", "deepspeed")


def require_train_extra(*modules: str) -> None:
    """Raise UserError unless the training libraries, and these further modules, are installed."""
    for module in (*_TRAINING_MODULES, *modules):
        if importlib.util.find_spec(module) is None:
            raise UserError(
                f"This command needs the training stack, and {module} is not installed. "
                "Install raysearch with its `train` extra: pip install '.[train]' in a clone."
            )


def has_train_extra() -> bool:
    return all(map(importlib.util.find_spec, _TRAINING_MODULES))


def require_predict_extra() -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        raise UserError(
            "Hearing audio needs ONNX Runtime. Install raysearch with its `predict` extra, or with `train`, which "
            "includes it: pip install '.[predict]' in a clone."
        )


def has_torch_and_a_gpu() -> bool:
    """Return whether torch could use a GPU here. It goes by the driver's device, since torch is slow to import."""
    return Path("/dev/nvidiactl").exists() and has_train_extra()
