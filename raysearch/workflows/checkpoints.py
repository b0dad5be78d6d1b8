"""`checkpoints`: every checkpoint of a run, for a notebook."""

from pathlib import Path
from typing import Any

from raysearch.report.frames import frame_of
from raysearch.runs.folder import RunFolder


def checkpoints(run: str | Path, *, as_frame: bool = False) -> Any:
    """Every checkpoint's dev figures and settings: a list of dictionaries, or a DataFrame."""
    rows = RunFolder.open(run).checkpoint_rows()
    return frame_of(rows) if as_frame else rows
