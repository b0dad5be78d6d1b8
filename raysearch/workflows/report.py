"""`report`: a run as one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from raysearch.results.results import Results
from raysearch.results.view import View


def report(run: str | Path, *, each: Sequence[str] = (), trust_code: bool = False) -> str:
    """Write `report.html` into the run folder, and return its address. `each` adds a picture for those attributes."""
    from raysearch.report.page import write_report  # matplotlib is slow to import

    return write_report(Results.open(run, trust_code), View.of(each=each))
