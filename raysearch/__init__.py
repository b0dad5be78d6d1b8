"""Search for speech-emotion models that are accurate and fair.

The API is `raysearch.workflows`, `raysearch.load` and `raysearch.local_cluster`. `raysearch.load` is
`raysearch.workflows.load`, and is documented there.
"""

import importlib
from contextlib import AbstractContextManager
from typing import Any

__version__ = "0.1.0"


def local_cluster() -> AbstractContextManager[None]:
    """Start Ray on this machine, as a search starts it.

    Unlike a bare `ray.init`, it keeps all traffic on loopback.

    Returns:
        A context manager, inside which Ray runs.
    """
    return importlib.import_module("raysearch.search.runtime.connection").cluster_for_serving()


def __getattr__(name: str) -> Any:
    """Import `load` on first use, so that the command line can answer Ctrl-C before any slow import."""
    if name == "load":
        return importlib.import_module("raysearch.workflows").load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
