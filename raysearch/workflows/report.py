"""`report`: a run as one HTML page."""

from pathlib import Path

from raysearch.runs.folder import RunFolder


def report(run: str | Path, *, trust_code: bool = False) -> str:
    """Write `report.html` into the run folder, and return its address."""
    from raysearch.report.page import write_report  # matplotlib is slow to import

    return write_report(RunFolder.open(run, trust_code))
