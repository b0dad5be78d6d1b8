"""`report`: a run as one HTML page."""

from pathlib import Path

from raysearch.results.results import Results


def report(run: str | Path, *, trust_code: bool = False) -> str:
    """Write `report.html` into the run folder, and return its address."""
    from raysearch.report.page import write_report  # matplotlib is slow to import

    return write_report(Results.open(run, trust_code))
