"""The Python API: one function per command. Each returns what its command prints with `--json`.

Importing this loads neither torch nor Ray; the functions that need them do.
"""

from raysearch.workflows.analysing import front, metrics, report, select, status
from raysearch.workflows.auditing import audit_groups, audit_swap, audit_transfer, audit_voices
from raysearch.workflows.confirming import confirm
from raysearch.workflows.corpora import check, import_corpus
from raysearch.workflows.demonstrating import demo
from raysearch.workflows.evaluating import evaluate
from raysearch.workflows.planning import plan, preflight
from raysearch.workflows.searching import search
from raysearch.workflows.training import replay, train
from raysearch.workflows.using import export, predict

__all__ = [
    "audit_groups",
    "audit_swap",
    "audit_transfer",
    "audit_voices",
    "check",
    "confirm",
    "demo",
    "evaluate",
    "export",
    "front",
    "import_corpus",
    "metrics",
    "plan",
    "predict",
    "preflight",
    "replay",
    "report",
    "search",
    "select",
    "status",
    "train",
]
