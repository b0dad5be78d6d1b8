"""A setting is a point in the space, which a trial trains. Those here are known before a search starts."""

import itertools
import json
import random
from collections.abc import Iterator
from typing import Literal

from raysearch.config.space import Settings, draw, is_used
from raysearch.config.spec import Spec

DEFAULT_TRIALS = 24

Role = Literal["erm", "paper"]
ERM: Settings = {"objective.mode": "fixed", "objective.lambda": 0.0}
PAPER: Settings = {
    "objective.mode": "adaptive",
    "objective.epsilon": 0.02,
    "objective.lambda_max": 10.0,
    "objective.power": 2.0,
    "objective.step_size": 1.0,
    "objective.dev_gap": "loss",
}
_NO_CORRECTIONS: Settings = {"objective.logit_adjustment": 0.0, "objective.reweigh": False}
_AVERAGE = "train.weight_average"


def identity(spec: Spec, settings: Settings) -> str:
    """Equal for two settings exactly when they would train alike."""
    return json.dumps(spec.with_settings(settings).effective(), sort_keys=True)


def references(spec: Spec) -> dict[Role, Settings]:
    """What every other setting is compared with. Both have all of the spec's training but its corrections for skew."""
    values = spec.values()
    off = {key: value for key, value in _NO_CORRECTIONS.items() if values[key] != value}
    return {"erm": ERM | off, "paper": PAPER | off}


def _erm_with_each_average(spec: Spec) -> list[Settings]:
    """Averaging is no fairness term, so ERM gets every one that is searched, or the ends of their range."""
    span = spec.space.get(_AVERAGE, [])
    return [
        references(spec)["erm"] | {_AVERAGE: v} for v in (span if isinstance(span, list) else (span.low, span.high))
    ]


def role_of(spec: Spec, settings: Settings) -> Role | None:
    erm, paper = references(spec).values()
    if identity(spec, settings | {_AVERAGE: None}) == identity(spec, erm | {_AVERAGE: None}):
        return "erm"
    return "paper" if identity(spec, settings) == identity(spec, paper) else None


def is_grid(spec: Spec) -> bool:
    return spec.search.sampler == "grid" or not spec.space


def _grid(spec: Spec) -> Iterator[Settings]:
    base = spec.values()
    for values in itertools.product(*spec.space.values()):
        point = dict(zip(spec.space, values, strict=True))
        yield {key: value for key, value in point.items() if is_used(key, base | point)}


def planned_trials(spec: Spec) -> list[Settings]:
    """The references, `search.include`, and the grid if it is one. None is repeated."""
    trials: dict[str, Settings] = {}
    for settings in (
        *references(spec).values(),
        *_erm_with_each_average(spec),
        *spec.search.include,
        *(_grid(spec) if is_grid(spec) else ()),
    ):
        trials.setdefault(identity(spec, settings), dict(settings))
    return list(trials.values())


class _Unpicked(Exception):
    """Carries the key that a partial point lacks."""


def _countable_points(spec: Spec, base: Settings, picked: Settings) -> Iterator[Settings | None]:
    """Every point of the space that has these picks. None stands for the points of a range of real numbers."""

    def pick(key: str) -> object:
        if key not in picked:
            raise _Unpicked(key)
        return picked[key]

    try:
        yield draw(spec.space, base, pick)
    except _Unpicked as unpicked:
        span = spec.space[key := unpicked.args[0]]
        if not isinstance(span, list) and not spec.takes(key, int):
            yield None
            return
        for value in span if isinstance(span, list) else range(int(span.low), int(span.high) + 1):
            yield from _countable_points(spec, base, picked | {key: value})


def trial_budget(spec: Spec) -> int:
    """No setting is trained twice, so a space with fewer settings than `search.trials` gives fewer trials."""
    if is_grid(spec):
        return len(planned_trials(spec)[: spec.search.trials])
    wanted, distinct = spec.search.trials or DEFAULT_TRIALS, set[str]()
    for point in _countable_points(spec, spec.values(), {}):
        if point is None or len(distinct) >= wanted:
            return wanted
        distinct.add(identity(spec, point))
    return min(wanted, len(distinct | {identity(spec, settings) for settings in planned_trials(spec)}))


def random_settings(spec: Spec, count: int, seed: int = 0) -> list[Settings]:
    base, chance = spec.values(), random.Random(seed)

    def pick(key: str) -> object:
        if isinstance(span := spec.space[key], list):
            return chance.choice(span)
        value = span.at(chance.random())
        return round(value) if spec.takes(key, int) else value

    return [draw(spec.space, base, pick) for _ in range(count)]
