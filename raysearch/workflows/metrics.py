"""`metrics`: accuracy and gaps of any table of predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from raysearch.corpus.in_memory import as_file
from raysearch.corpus.predictions import read_predictions
from raysearch.fairness.intervals import Estimate
from raysearch.fairness.metrics import summarise
from raysearch.fairness.resampling import Resampler
from raysearch.launch.inputs import TableSource
from raysearch.results.split_metrics import with_intervals
from raysearch.results.view import View


def metrics(
    predictions: TableSource,
    *,
    group: Sequence[str] | None = None,
    stratum: Sequence[str] = ("language",),
    each: Sequence[str] = (),
    gap: str = "avg_gap",
    class_mix: str = "observed",
    intervals: bool = False,
    columns: Mapping[str, str] | None = None,
    label_map: Mapping[str, str] | None = None,
    group_map: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Compute accuracy and gaps from a table of predictions.

    Args:
        predictions: A table with `label`, `prediction` and the group's columns, as a path or in memory.
        group: The columns whose values are compared. The default is the first of `each`, or else gender.
        stratum: The columns within which groups are compared.
        each: Attributes to judge one by one, such as `gender` and `age:30,50`.
        gap: The measure whose noise floor is given.
        class_mix: `equal` weighs every group to the same class shares, and `observed` does not.
        intervals: Whether to add 95% intervals and the noise floor.
        columns: The header to take for each column, such as `{"label": "EmoClass"}`.
        label_map: Renames labels.
        group_map: Renames groups.

    Returns:
        The metrics, with those of every attribute in `each` under that key, and `notes`.

    Raises:
        UserError: The table cannot be read or lacks a column, or the gap or the class mix is unknown.
    """
    table = as_file(predictions)
    view = View.of(gap, class_mix, each)
    measure = str(view.measure)
    attributes = [*(group or ()), *view.each]
    notes: list[str] = []

    def figures_by(group_columns: Sequence[str]) -> dict[str, Any]:
        rows = read_predictions(table, group_columns, stratum, columns, label_map, group_map, attributes)
        outcomes = replace(rows.outcomes, class_mix=str(view.class_mix))
        notes.extend(rows.notes)
        if not intervals:
            return summarise(outcomes, measure).as_json()
        resampler = Resampler(outcomes.cells, outcomes.label, rows.speakers, rows.lines)
        return with_intervals(Estimate(outcomes, resampler, measure)).as_json()

    by_attribute = {name: figures_by([name]) for name in view.each}
    if group:
        main_figures = figures_by(group)
    elif by_attribute:
        main_figures = by_attribute[view.each[0]]
    else:
        main_figures = figures_by(["gender"])
    return main_figures | {"each": by_attribute, "notes": list(dict.fromkeys(notes))}
