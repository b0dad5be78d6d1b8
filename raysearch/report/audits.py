"""Audits and baselines as tables, for the terminal and the report."""

from typing import Any

from raysearch.fairness.intervals import Interval
from raysearch.fairness.metrics import Metrics
from raysearch.results.results import Results
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.wording import figure, interval
from raysearch.runs.audits import Conclusion

TITLES = {
    "groups": "Audit: many groups, many classes",
    "swap": "Audit: gender swapped and removed in text",
    "voices": "Audit: the same words in two voices",
    "transfer": "Audit: other tasks",
}
_HEADINGS = {"p_holm": "p (Holm)", "wf1": "W-F1", "sd_over_runs": "SD over runs"}


def _heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())


def _cell(key: str, value: Any) -> str:
    if key == "interval":
        return interval(value)
    if key == "control":
        return "yes" if value else ""
    if key == "p_holm" and value is not None:
        return "< 0.001" if value < 0.001 else f"{value:.3f}"
    if key == "temperature":
        return f"{value:g}"
    if value is None or isinstance(value, float):
        return figure(value)
    if key == "measure":
        return _heading(value)
    return str(value)


def audit_tables(result: Conclusion) -> list[tuple[str, list[str], list[list[str]]]]:
    """Return the title, header and cells of each of an audit's tables.

    Only corrected p-values are shown, and columns that hold nothing are left out.
    """
    tables = []
    for name, rows in result.tables.items():
        all_keys = dict.fromkeys(key for row in rows for key in row)
        keys = [key for key in all_keys if key != "p_value" and _is_filled(rows, key)]
        header = [_heading(key) for key in keys]
        cells = [[_cell(key, row.get(key)) for key in keys] for row in rows]
        tables.append((_heading(name), header, cells))
    return tables


def _is_filled(rows: list[dict[str, Any]], key: str) -> bool:
    return any(row.get(key) is not None and row.get(key) is not False for row in rows)


class Baseline(Metrics):
    """A zero-shot subject's dev figures."""

    name: str
    unparsed: float
    intervals: dict[str, Interval]


def baseline_rows(results: Results) -> list[Baseline]:
    """Return the dev figures of each zero-shot subject whose predictions the run has stored."""
    tables = results.run.baselines()
    metrics = SplitMetrics.of_dev(results.run, tables.__getitem__, results.dev.view)
    rows = []
    for name, table in tables.items():
        unparsed = 100 * table["prediction"].to_pylist().count("") / len(table)
        intervals = metrics.estimate(name).intervals()
        rows.append(Baseline(**dict(metrics.figures(name)), name=name, unparsed=unparsed, intervals=intervals))
    return rows
