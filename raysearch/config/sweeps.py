"""A sweep varies one searched key, and holds all the others. Its points show what that key alone does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from raysearch.config.settings import ERM, PAPER, SEED, without_seed
from raysearch.config.space import Range, Settings, is_used
from raysearch.config.spec import Spec

OFF = "off"  # in place of the value with which a key does nothing
STEPS_IN_A_RANGE = 5
_MODE = "objective.mode"
_TURNED_OFF: dict[str, Settings] = {
    _MODE: ERM,
    "objective.lambda": {"objective.lambda": 0.0},
    "objective.logit_adjustment": {"objective.logit_adjustment": 0.0},
    "objective.reweigh": {"objective.reweigh": False},
    "train.copies": {"train.copies": None},
    "train.gender_swap": {"train.gender_swap": 0.0},
    "train.weight_average": {"train.weight_average": None},
}
_UNCORRECTED: Settings = {"objective.logit_adjustment": 0.0, "objective.reweigh": False}


class SweepPoint(NamedTuple):
    value: Any  # of the swept key, or `OFF`
    settings: Settings


@dataclass(frozen=True)
class Sweep:
    key: str
    points: list[SweepPoint]  # the first is what the others are compared with: the key turned off, or as it is held


def value_or_off(key: str, values: Settings) -> Any:
    """Return the key's value among a trial's `values`, or `OFF`. A fixed lambda of 0 is no penalty, and so no mode."""
    is_off = key in _TURNED_OFF and _TURNED_OFF[key].items() <= values.items()
    return OFF if is_off else values[key]


def sweeps_of(spec: Spec, identity: Callable[[Settings], str], always: Settings | None = None) -> list[Sweep]:
    """Return a sweep for each key of the space that can act.

    `identity` is equal for settings that train alike. Every point has the settings in `always`, but for its own key.
    """
    sweeps = []
    for key in spec.space:
        if key == SEED:
            continue
        for reference in _references(spec, key):
            held = _within_the_space(spec, reference) | (always or {})
            if not is_used(key, spec.values() | held):
                continue
            distinct: dict[str, SweepPoint] = {}
            for point in _points(spec, key, held):
                distinct.setdefault(identity(point.settings), point)
            if len(distinct) > 1:
                sweeps.append(Sweep(key, list(distinct.values())))
                break
    return sweeps


def _references(spec: Spec, key: str) -> Iterator[Settings]:
    """Yield the settings at which the other keys could be held. The first under which `key` acts is taken.

    They are ERM, ERM with logit adjustment, the paper's settings, and those in each other mode of the space.
    """
    plain = ERM | _UNCORRECTED | {"objective.target_shares": "fullest"}
    penalised = plain | PAPER | {"objective.lambda": spec.values()["objective.lambda"] or 1.0}
    if key != _MODE:
        yield plain
        yield plain | {"objective.logit_adjustment": 1.0}
    yield penalised
    modes = spec.space.get(_MODE)
    for mode in modes if isinstance(modes, list) else ():
        yield penalised | {_MODE: mode}


def _within_the_space(spec: Spec, reference: Settings) -> Settings:
    """Return a value for each searched key: the reference's or the spec's, or else the first listed one that acts.

    So in a grid, every sweep is made of trials that the grid has anyway.
    """
    values = spec.values() | reference
    held = {}
    for key, dimension in spec.space.items():
        if isinstance(dimension, list) and values[key] not in dimension:
            acting = (value for value in dimension if value_or_off(key, values | {key: value}) != OFF)
            held[key] = next(acting, dimension[0])
        else:
            held[key] = values[key]
    return without_seed(held)


def _points(spec: Spec, key: str, held: Settings) -> Iterator[SweepPoint]:
    """Yield the key turned off, then as it is held, and then at the values of its dimension."""
    base = spec.values()
    changes = [_TURNED_OFF[key]] if key in _TURNED_OFF else []
    changes += [{key: value} for value in (held[key], *_values_of(spec, key))]
    for change in changes:
        settings = held | change
        values = base | settings
        unused = [name for name in spec.space if not is_used(name, values)]
        used = {name: value for name, value in settings.items() if name not in unused}
        yield SweepPoint(value_or_off(key, values), used)


def _values_of(spec: Spec, key: str) -> list[Any]:
    dimension = spec.space[key]
    if not isinstance(dimension, Range):
        return dimension
    inner = [dimension.at(step / (STEPS_IN_A_RANGE - 1)) for step in range(1, STEPS_IN_A_RANGE - 1)]
    rounded = [float(f"{value:.2g}") for value in inner]
    values = [dimension.low, *(value for value in rounded if dimension.low < value < dimension.high), dimension.high]
    return [round(value) for value in values] if spec.takes(key, int) else values
