"""The search space: which keys vary, over what, and in which modes they matter."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import model_validator

from raysearch.config.sections import Section

Settings = dict[str, Any]  # dotted key to value: what sets one trial apart from the spec

ERM: Settings = {"objective.mode": "fixed", "objective.lambda": 0.0}
PAPER: Settings = {
    "objective.mode": "adaptive",
    "objective.epsilon": 0.02,
    "objective.lambda_max": 10.0,
    "objective.power": 2.0,
    "objective.step_size": 1.0,
    "objective.dev_gap": "loss",
}

_MODES_THAT_USE = {
    "objective.lambda": {"fixed"},
    "objective.power": {"fixed", "adaptive"},
    "objective.epsilon": {"adaptive"},
    "objective.lambda_max": {"adaptive"},
    "objective.step_size": {"adaptive"},
    "objective.dev_gap": {"adaptive"},
    "objective.dro_step_size": {"group_dro"},
}


class Range(Section):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must start above 0, but low is {self.low:g}")
        return self


def is_used(key: str, values: Mapping[str, Any]) -> bool:
    """Whether `key` can affect a trial that has these values."""
    mode = values["objective.mode"]
    if key == "objective.power" and mode == "fixed":
        return bool(values["objective.lambda"] > 0)
    return mode in _MODES_THAT_USE.get(key, {mode})


def in_sampling_order(keys: Mapping[str, Any]) -> list[str]:
    """The keys, with those that decide whether others are used first."""
    deciding = [key for key in ("objective.mode", "objective.lambda") if key in keys]
    return deciding + sorted(set(keys) - set(deciding))
