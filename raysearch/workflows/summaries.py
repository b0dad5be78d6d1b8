"""`table`, `checkpoints`, `study`, `report` and `plot`: a run's results, for a paper, a notebook or a browser."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysearch.atomic_files import replace_whole
from raysearch.errors import UserError, suggest
from raysearch.progress import Say, ignore
from raysearch.report.front_tables import comparison_table, front_table, fronts_of_runs
from raysearch.report.setting_tables import ablation_table, paper_table
from raysearch.report.table_formats import Table, frame_of
from raysearch.results.results import Results
from raysearch.results.study.next_spec import is_unedited, next_spec_text
from raysearch.results.view import View, view_of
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
        kind: `front`, `ablation` for the figures by setting, or `paper` for the paper's table by language.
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
            return paper_table(results, split)
        return front_table(results) if kind == "front" else ablation_table(results)
    if kind != "front":
        raise UserError(f"The {kind} table is of one run, and not of a list.")
    runs = {str(name): RunFolder.open(name, trust_code) for name in run}
    if len({(folder.info.data_fingerprint, view_of(folder.info.spec.search)) for folder in runs.values()}) > 1:
        say("Warning: these runs have different data or measure different gaps, so their figures do not compare.")
    return comparison_table(fronts_of_runs(runs, View()))


def study(
    run: str | Path, *, gap: str | None = None, out: str | Path | None = None, trust_code: bool = False
) -> dict[str, Any]:
    """Say which settings of a search mattered, and narrow its spec by that.

    Args:
        run: The run folder, as a path or an address.
        gap: The measure of the gap, such as `avg_gap`. The default is the spec's `search.gap`.
        out: A file to write the narrower spec to.
        trust_code: Whether to import the user's own code that a stored run or export names.

    Returns:
        The `effects` and the `findings`, as `front` gives them, and the `next_spec` as YAML. That is None while no
            setting has an effect.

    Raises:
        UserError: The run cannot be read, or `out` is given and there is no spec to write, or `out` is a file that
            someone else has written or edited.
    """
    results = Results.open(run, trust_code, gap)
    next_spec = next_spec_text(results.run, results.study) if results.study.effects else None
    if out:
        if next_spec is None:
            raise UserError(f"{run} gives no narrower spec. {' '.join(results.study.findings)}".strip())
        path = Path(out)
        if path.is_file() and not is_unedited(path.read_bytes()):
            raise UserError(f"{path} exists, and is not as raysearch wrote it. Name another file, or remove it.")
        replace_whole(path, next_spec.encode())
    return results.study.as_json() | {"next_spec": next_spec}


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
        kind: `front`, `effects`, `history`, `hypervolume` or `calibration`.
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
        fronts = fronts_of_runs({str(name): RunFolder.open(name, trust_code) for name in run}, View.of(gap))
        if not fronts:
            raise UserError("None of these runs has a checkpoint yet.")
        figure = plots.fronts_plot(fronts)
    else:
        raise UserError(f"The {kind} plot is of one run, and not of a list.")
    if out:
        plots.save(figure, Path(out))
    return figure
