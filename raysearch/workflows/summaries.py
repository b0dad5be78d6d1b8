"""`table`: a run's figures, for a paper."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysearch.errors import UserError, suggest
from raysearch.progress import Say, ignore
from raysearch.report import tables
from raysearch.report.table_formats import Table, frame_of
from raysearch.results.results import Results
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder


def table(
    run: str | Path | Sequence[str | Path],
    kind: str = "front",
    *,
    split: str = "dev",
    trust_code: bool = False,
    say: Say = ignore,
) -> Table:
    """The `front`, the `ablation` by trial, or the `paper`'s table by language, which alone can be of the test split.

    A list of runs gives their fronts side by side. The result has `markdown()`, `csv()` and `latex()`.
    """
    if kind not in (kinds := ("front", "ablation", "paper")):
        raise UserError(f"There is no table {kind!r}. {suggest(kind, kinds)}")
    if split != "dev" and (kind, split) != ("paper", "test"):
        raise UserError(f"The split is {split!r}. Choose dev, or for the paper's table, test.")
    if isinstance(run, str | Path):
        results = Results.open(run, trust_code)
        if kind == "paper":
            return tables.paper_table(results, split)
        return tables.front_table(results.front) if kind == "front" else tables.ablation_table(results)
    if kind != "front":
        raise UserError(f"The {kind} table is of one run, and not of a list.")
    several = {str(own): Results.open(own, trust_code) for own in run}
    if len({(own.run.info.data_fingerprint, own.dev.view, own.front.judged_on) for own in several.values()}) > 1:
        say("Warning: these runs have different data or measure different gaps, so their figures do not compare.")
    return tables.comparison_table({name: own.front for name, own in several.items()})


# JOINED: `checkpoints`: every checkpoint of a run, for a notebook.


def checkpoints(run: str | Path, *, as_frame: bool = False) -> Any:
    """Every checkpoint's dev figures and settings: a list of dictionaries, or a DataFrame."""
    rows = RunFolder.open(run).checkpoint_rows()
    return frame_of(rows) if as_frame else rows


# JOINED: `report`: a run as one HTML page.


def report(run: str | Path, *, each: Sequence[str] = (), trust_code: bool = False) -> str:
    """Write `report.html` into the run folder, and return its address. `each` adds a picture for those attributes."""
    from raysearch.report.page import write_report  # matplotlib is slow to import

    return write_report(Results.open(run, trust_code), View.of(each=each))


# JOINED: `plot`: one of the report's pictures.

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
