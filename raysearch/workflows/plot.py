"""`plot`: one of the report's pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from raysearch.errors import UserError, suggest
from raysearch.results.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    run: str | Path | Sequence[str | Path],
    kind: str = "front",
    *,
    gap: str | None = None,
    out: str | Path | None = None,
    trust_code: bool = False,
) -> "Figure":
    """A list of runs gives their fronts side by side. A notebook shows the figure, and `out` saves it."""
    from raysearch.report import plots  # matplotlib is slow to import

    if kind not in plots.OF_A_RUN:
        raise UserError(f"There is no plot {kind!r}. {suggest(kind, plots.OF_A_RUN)}")
    if isinstance(run, str | Path):
        if not (results := Results.open(run, trust_code, gap)).front.rows:
            raise UserError(f"{results.run.location} has no checkpoint yet.")
        figure = plots.OF_A_RUN[kind](results)
    elif kind == "front":
        figure = plots.fronts_plot({str(own): Results.open(own, trust_code, gap).front for own in run})
    else:
        raise UserError(f"The {kind} plot is of one run, and not of a list.")
    if out:
        plots.save(figure, Path(out))
    return figure
