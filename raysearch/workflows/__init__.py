"""The Python API: one function per command. Each returns what its command prints with `--json`.

Importing this loads neither torch nor Ray; the functions that need them do.
"""

from raysearch.workflows.audit import audit_groups, audit_swap, audit_transfer, audit_voices
from raysearch.workflows.check import check
from raysearch.workflows.compare import compare
from raysearch.workflows.confirm import confirm
from raysearch.workflows.demo import demo
from raysearch.workflows.evaluate import evaluate
from raysearch.workflows.export import export
from raysearch.workflows.front import front
from raysearch.workflows.import_corpus import import_corpus
from raysearch.workflows.metrics import metrics
from raysearch.workflows.plan import plan
from raysearch.workflows.predict import load, predict
from raysearch.workflows.preflight import preflight
from raysearch.workflows.search import search
from raysearch.workflows.select import select
from raysearch.workflows.status import status
from raysearch.workflows.summaries import checkpoints, plot, report, study, table
from raysearch.workflows.train import replay, train
from raysearch.workflows.transcribe import transcribe

__all__ = [
    "audit_groups",
    "audit_swap",
    "audit_transfer",
    "audit_voices",
    "check",
    "checkpoints",
    "compare",
    "confirm",
    "demo",
    "evaluate",
    "export",
    "front",
    "import_corpus",
    "load",
    "metrics",
    "plan",
    "plot",
    "predict",
    "preflight",
    "replay",
    "report",
    "search",
    "select",
    "status",
    "study",
    "table",
    "train",
    "transcribe",
]
