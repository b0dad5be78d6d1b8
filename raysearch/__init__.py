"""Search for speech-emotion models that are accurate and fair. The API is `raysearch.workflows`, and `load`."""

import importlib
from typing import Any

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Nothing is imported until it is asked for: the command line must first be able to answer Ctrl-C."""
    if name == "load":
        return importlib.import_module("raysearch.workflows").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
