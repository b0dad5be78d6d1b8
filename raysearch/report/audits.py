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


def _words(key: str) -> str:
    return {"p_holm": "p (Holm)", "wf1": "W-F1", "sd_over_runs": "SD over runs"}.get(key) or key.replace(
        "_", " "
    ).capitalize()


def _cell(key: str, value: Any) -> str:
    if key == "interval":
        return interval(value)
    if key == "control":
        return "yes" if value else ""
    if key == "p_holm" and value is not None:
        return "< 0.001" if value < 0.001 else f"{value:.3f}"
    if key == "temperature":
        return f"{value:g}"
    return (
        figure(value)
        if value is None or isinstance(value, float)
        else _words(value)
        if key == "measure"
        else str(value)
    )


def audit_tables(result: Conclusion) -> list[tuple[str, list[str], list[list[str]]]]:
    """Title, header and cells. Only corrected p-values are shown."""
    shown = []
    for name, rows in result.tables.items():
        keys = [key for key in dict.fromkeys(key for row in rows for key in row) if key != "p_value"]
        keys = [key for key in keys if any(row.get(key) is not None and row.get(key) is not False for row in rows)]
        shown.append(
            (_words(name), [_words(key) for key in keys], [[_cell(key, row.get(key)) for key in keys] for row in rows])
        )
    return shown


class Baseline(Metrics):
    """A zero-shot subject's dev figures."""

    name: str
    unparsed: float
    intervals: dict[str, Interval]


def baseline_rows(results: Results) -> list[Baseline]:
    tables = results.run.baselines()
    evidence, rows = SplitMetrics.of_dev(results.run, tables.__getitem__, results.dev.view), []
    for name, table in tables.items():
        unparsed = 100 * table["prediction"].to_pylist().count("") / len(table)
        intervals = evidence.estimate(name).intervals()
        rows.append(Baseline(**dict(evidence.figures(name)), name=name, unparsed=unparsed, intervals=intervals))
    return rows
