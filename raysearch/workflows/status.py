"""`status`: how far a run has come."""

from pathlib import Path
from typing import Any

from raysearch.analysis.status import run_status
from raysearch.runs.folder import RunFolder


def status(run: str | Path) -> dict[str, Any]:
    return run_status(RunFolder.open(run)).as_json()
