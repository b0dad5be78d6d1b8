"""The Python API: one function per command. Each returns what its command prints with `--json`.

A function's module is imported when the function is first used, so that labelling a clip does not wait for the code
that analyses a search. None of them loads torch or Ray before it needs to.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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

# The module of each function that is not in one of its own name.
_MODULES = {
    "audit_groups": "audit",
    "audit_swap": "audit",
    "audit_transfer": "audit",
    "audit_voices": "audit",
    "load": "predict",
    "checkpoints": "summaries",
    "plot": "summaries",
    "report": "summaries",
    "study": "summaries",
    "table": "summaries",
    "replay": "train",
}


class _Workflows(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, name)}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Python binds an imported module to its name here, where it would hide the function of that name."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *__all__]


sys.modules[__name__].__class__ = _Workflows
