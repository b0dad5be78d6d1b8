"""Search for speech-emotion models that are accurate and fair.

The API is `raysearch.workflows`, `load` and `local_cluster`.
"""

import importlib
from contextlib import AbstractContextManager
from typing import Any

__version__ = "0.1.0"


def local_cluster() -> AbstractContextManager[None]:
    """Ray on this machine, as a search starts it. Unlike a bare `ray.init`, it keeps all traffic on loopback."""
    return importlib.import_module("raysearch.search.runtime.connection").cluster_for_serving()


def __getattr__(name: str) -> Any:
    """Nothing is imported until it is asked for: the command line must first be able to answer Ctrl-C."""
    if name == "load":
        return importlib.import_module("raysearch.workflows").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
