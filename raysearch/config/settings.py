"""The trials of a search that are known before it starts."""

import itertools
import json
from collections.abc import Iterator

from raysearch.config.space import ERM, PAPER, Settings, is_used
from raysearch.config.spec import Spec

DEFAULT_TRIALS = 24


def identity(spec: Spec, settings: Settings) -> str:
    """Equal for two trials exactly when they would train alike."""
    return json.dumps(spec.with_settings(settings).effective(), sort_keys=True)


def is_grid(spec: Spec) -> bool:
    return spec.search.sampler == "grid" or not spec.space


def _grid(spec: Spec) -> Iterator[Settings]:
    base = spec.values()
    for values in itertools.product(*spec.space.values()):
        point = dict(zip(spec.space, values, strict=True))
        yield {key: value for key, value in point.items() if is_used(key, base | point)}


def planned_trials(spec: Spec) -> list[Settings]:
    """ERM, the paper's settings, `search.include`, and the grid if it is one. None is repeated."""
    trials: dict[str, Settings] = {}
    for settings in (ERM, PAPER, *spec.search.include, *(_grid(spec) if is_grid(spec) else ())):
        trials.setdefault(identity(spec, settings), dict(settings))
    return list(trials.values())


def trial_budget(spec: Spec) -> int:
    if not is_grid(spec):
        return spec.search.trials or DEFAULT_TRIALS
    return len(planned_trials(spec)[: spec.search.trials])
