"""A model's figures under the standard recording conditions, as `evaluate` returns them and a run stores them."""

from raysearch.fairness.harm import GroupScore
from raysearch.fairness.intervals import Difference
from raysearch.schema import Record

AS_RECORDED = "as recorded"


class UnderCondition(Record):
    """One condition's figures. Each change is paired, and is from the same clips as they were recorded."""

    condition: str
    score: float
    gap: float | None
    score_change: Difference | None
    gap_change: Difference | None
    groups: dict[str, GroupScore]
    changed_answers: float  # in per cent
    calibration_error: float | None


class ConditionTable(Record):
    """The content of `conditions/CHECKPOINT.json`."""

    clips: int
    scored_by: str
    measure: str
    class_mix: str
    rows: list[UnderCondition]
