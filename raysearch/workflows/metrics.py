"""`metrics`: accuracy and gaps of any table of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

from raysearch.corpus.in_memory import as_file
from raysearch.corpus.predictions import read_predictions
from raysearch.fairness.intervals import Estimate
from raysearch.fairness.metrics import summarise
from raysearch.fairness.resampling import Resampler
from raysearch.launch.inputs import TableSource
from raysearch.results.evidence import with_intervals


def metrics(
    predictions: TableSource,
    *,
    group: Sequence[str] = ("gender",),
    stratum: Sequence[str] = ("language",),
    intervals: bool = False,
    columns: Mapping[str, str] | None = None,
    label_map: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Accuracy and gaps of a table with `label`, `prediction` and the group's columns."""
    found = read_predictions(as_file(predictions), group, stratum, columns, label_map)
    if not intervals:
        return summarise(found.outcomes).as_json() | {"notes": found.notes}
    resampler = Resampler(found.outcomes.cells, found.outcomes.label, found.speakers, found.lines)
    return with_intervals(Estimate(found.outcomes, resampler)).as_json() | {"notes": found.notes}
