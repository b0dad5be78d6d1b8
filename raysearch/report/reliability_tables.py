"""Tables of how far a model can be relied on: under other recording conditions, and at each level of confidence."""

from raysearch.corpus.answers import probabilities_in
from raysearch.fairness.calibration import kept_at
from raysearch.fairness.intervals import Difference
from raysearch.fairness.measures import SCORES
from raysearch.report.table_formats import Table
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.wording import GAP_NAMES, change, figure
from raysearch.runs.conditions import ConditionTable
from raysearch.runs.folder import RunFolder

THRESHOLDS = (0, 50, 70, 90)  # of confidence, in per cent


def conditions_table(table: ConditionTable, with_groups: bool = True) -> Table:
    """Return a row for each condition. Each figure is followed by its paired change, with its interval."""
    groups = list(table.rows[0].groups) if with_groups else []
    gap = GAP_NAMES[table.measure]
    header = ["Condition", SCORES[table.scored_by], gap[0].upper() + gap[1:], *(f"{name}: W-F1" for name in groups)]
    rows = []
    for row in table.rows:
        cells = [row.condition, _with_change(row.score, row.score_change), _with_change(row.gap, row.gap_change)]
        cells += [_with_change(row.groups[name].wf1, row.groups[name].change) for name in groups]
        rows.append([*cells, f"{row.changed_answers:.0f}%", figure(row.calibration_error)])
    return Table([*header, "Answers changed", "Calibration error"], rows)


def _with_change(value: float | None, difference: Difference | None) -> str:
    return figure(value) if difference is None else f"{figure(value)}, {change(difference)}"


def abstention_table(run: RunFolder, checkpoint: str) -> Table | None:
    """Return, for each threshold of confidence and each group, the share of dev that is kept and its accuracy."""
    probabilities = probabilities_in(run.dev_predictions(checkpoint))
    if not probabilities.size:
        return None
    outcomes = SplitMetrics.of_dev(run).outcomes(checkpoint)
    by_threshold = {threshold: kept_at(outcomes, probabilities, threshold / 100) for threshold in THRESHOLDS}
    header = ["Least confidence"]
    for group in by_threshold[0]:
        header += [f"{group}: kept", f"{group}: right"]
    rows = []
    for threshold, by_group in by_threshold.items():
        shares = [share for kept in by_group.values() for share in kept]
        rows.append([f"{threshold}%", *("–" if share is None else f"{share:.0f}%" for share in shares)])
    return Table(header, rows)
