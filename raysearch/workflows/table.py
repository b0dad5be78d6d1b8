"""`table`: a run's figures, for a paper."""

from collections.abc import Sequence
from pathlib import Path

from raysearch.errors import UserError, suggest
from raysearch.progress import Say, ignore
from raysearch.report import tables
from raysearch.report.table_formats import Table
from raysearch.results.results import Results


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
