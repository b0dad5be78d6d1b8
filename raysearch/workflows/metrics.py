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
    """Accuracy and gaps of a table with `label`, `prediction` and the group's columns.

    The attributes in `each` get figures of their own under that key. The group is then by default the first of them,
    and otherwise gender.
    """
    table, view, notes = as_file(predictions), View.of(gap, class_mix, each), []

    def by(names: Sequence[str]) -> dict[str, Any]:
        found = read_predictions(table, names, stratum, columns, label_map, group_map, [*(group or ()), *view.each])
        outcomes, measure = replace(found.outcomes, class_mix=str(view.class_mix)), str(view.measure)
        notes.extend(found.notes)
        if not intervals:
            return summarise(outcomes, measure).as_json()
        resampler = Resampler(outcomes.cells, outcomes.label, found.speakers, found.lines)
        return with_intervals(Estimate(outcomes, resampler, measure)).as_json()

    separate = {name: by([name]) for name in view.each}
    whole = by(group or ["gender"]) if group or not separate else separate[view.each[0]]
    return whole | {"each": separate, "notes": list(dict.fromkeys(notes))}
