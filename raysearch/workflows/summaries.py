"""`table`, `checkpoints`, `report` and `plot`: a run's results, for a paper, a notebook or a browser."""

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

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TABLE_KINDS = ("front", "ablation", "paper")


def table(
    run: str | Path | Sequence[str | Path],
    kind: str = "front",
    *,
    split: str = "dev",
    trust_code: bool = False,
    say: Say = ignore,
) -> Table:
    """Make a table of a run's figures.

    Args:
        run: A run folder, or a list of them, which gives their fronts side by side.
        kind: `front`, `ablation` for the figures by trial, or `paper` for the paper's table by language.
        split: `dev`, or for the paper's table alone, `test`.
        trust_code: Whether to import the user's own code that a stored run or export names.
        say: Called with each note or warning for the user.

    Returns:
        A table with the methods `markdown()`, `csv()` and `latex()`.

    Raises:
        UserError: A run cannot be read, or the kind is unknown or does not go with the split or with a list.
    """
    if kind not in _TABLE_KINDS:
        raise UserError(f"There is no table {kind!r}. {suggest(kind, _TABLE_KINDS)}")
    if split != "dev" and (kind, split) != ("paper", "test"):
        raise UserError(f"The split is {split!r}. Choose dev, or for the paper's table, test.")
    if isinstance(run, str | Path):
        results = Results.open(run, trust_code)
        if kind == "paper":
            return tables.paper_table(results, split)
        return tables.front_table(results.front) if kind == "front" else tables.ablation_table(results)
    if kind != "front":
        raise UserError(f"The {kind} table is of one run, and not of a list.")
    by_name = {str(name): Results.open(name, trust_code) for name in run}
    bases = {
        (results.run.info.data_fingerprint, results.dev.view, results.front.judged_on) for results in by_name.values()
    }
    if len(bases) > 1:
        say("Warning: these runs have different data or measure different gaps, so their figures do not compare.")
    return tables.comparison_table({name: results.front for name, results in by_name.items()})


def checkpoints(run: str | Path, *, as_frame: bool = False) -> Any:
    """List every checkpoint of a run, with its dev figures and settings.

    Args:
        run: The run folder, as a path or an address.
        as_frame: Whether to return a DataFrame.

    Returns:
        A dictionary for each checkpoint, or a DataFrame with a row for each.

    Raises:
        UserError: `run` is no run folder, or cannot be read.
    """
    rows = RunFolder.open(run).checkpoint_rows()
    return frame_of(rows) if as_frame else rows


def report(run: str | Path, *, each: Sequence[str] = (), trust_code: bool = False) -> str:
    """Write `report.html`, one page that opens offline, into the run folder.

    Args:
        run: The run folder, as a path or an address.
        each: Attributes for which to add a picture.
        trust_code: Whether to import the user's own code that a stored run or export names.

    Returns:
        The report's address.

    Raises:
        UserError: The run cannot be read, or its data lacks an attribute.
    """
    from raysearch.report.page import write_report  # matplotlib is slow to import

    return write_report(Results.open(run, trust_code), View.of(each=each))


def plot(
    run: str | Path | Sequence[str | Path],
    kind: str = "front",
    *,
    gap: str | None = None,
    out: str | Path | None = None,
    trust_code: bool = False,
) -> "Figure":
    """Draw one of the report's pictures.

    Args:
        run: A run folder, or a list of them, which gives their fronts side by side.
        kind: `front`, `history`, `hypervolume` or `calibration`.
        gap: The measure of the gap, such as `avg_gap`. The default is the spec's `search.gap`.
        out: A file to save the picture to.
        trust_code: Whether to import the user's own code that a stored run or export names.

    Returns:
        A matplotlib figure, which a notebook shows.

    Raises:
        UserError: A run cannot be read or has no checkpoint yet, or the kind is unknown or does not go with a list.
    """
    from raysearch.report import plots  # matplotlib is slow to import

    if kind not in plots.PLOTS_OF_A_RUN:
        raise UserError(f"There is no plot {kind!r}. {suggest(kind, plots.PLOTS_OF_A_RUN)}")
    if isinstance(run, str | Path):
        results = Results.open(run, trust_code, gap)
        if not results.front.rows:
            raise UserError(f"{results.run.location} has no checkpoint yet.")
        figure = plots.PLOTS_OF_A_RUN[kind](results)
    elif kind == "front":
        figure = plots.fronts_plot({str(name): Results.open(name, trust_code, gap).front for name in run})
    else:
        raise UserError(f"The {kind} plot is of one run, and not of a list.")
    if out:
        plots.save(figure, Path(out))
    return figure
