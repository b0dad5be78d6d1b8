"""The Python API: one function per command. Each returns what its command prints with `--json`.

Importing this loads neither torch nor Ray; the functions that need them do.
"""

from raysearch.workflows.analysing import front, metrics, report, select, status
from raysearch.workflows.confirming import confirm
from raysearch.workflows.demonstrating import demo
from raysearch.workflows.searching import search
from raysearch.workflows.training import replay, train

__all__ = ["confirm", "demo", "front", "metrics", "replay", "report", "search", "select", "status", "train"]
