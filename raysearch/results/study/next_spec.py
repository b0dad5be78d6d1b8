"""A narrower spec to run next: the same one, with each searched key cut down to the values that did well."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from raysearch.config.settings import SEED
from raysearch.config.space import Range, is_used
from raysearch.config.spec import Spec
from raysearch.config.sweeps import OFF
from raysearch.config.unused_keys import idle_keys
from raysearch.config.yaml_text import yaml_text
from raysearch.results.front import Point
from raysearch.results.study.effects import SMALL_EFFECT, Effect, Level
from raysearch.results.study.study import Study
from raysearch.runs.folder import RunFolder

Dimension = Range | list[Any]
_HEADER = """\
# The spec of a finished search, with its space narrowed. A setting that mattered keeps the values that did best.
# One that did not matter keeps a single value. One that the data could not judge is searched as before.
# The values of the best model stay in any case.
"""
_FOOTER = b"# raysearch replaces this file only while nobody has edited it, which it tells by this checksum: "


def narrowed_spaces(run: RunFolder, study: Study) -> dict[str, dict[str, Any]]:
    """Return each space that the effects speak of, narrowed by those of its own kind of model, by its key."""
    spec = run.info.spec
    spaces = {}
    if of_probes := [effect for effect in study.effects if effect.model == "probe"]:
        key = "probes.space" if spec.probes.space else "space"
        spaces[key] = _narrowed(run.probe_plan.spec, of_probes, study.best.get("probe"))
    if of_trials := [effect for effect in study.effects if effect.model == "fine_tuned"]:
        spaces["space"] = _narrowed(spec, of_trials, study.best.get("fine_tuned"))
    return spaces


def next_spec_text(run: RunFolder, study: Study) -> str:
    """Return the whole narrower spec as YAML. It has only the keys that differ from their defaults."""
    changes: dict[str, Any] = dict(narrowed_spaces(run, study))
    if any(effect.lacks_seeds for effect in study.effects) and SEED not in run.info.spec.space:
        changes["search.seeds"] = 3
    spec = run.info.spec.with_settings(changes)
    tree = spec.model_dump(exclude_defaults=True, exclude={"code": True, "data": {"window"}})
    tree["space"] = {key: _plain(dimension) for key, dimension in spec.space.items()}
    text = _HEADER + yaml_text({"version": spec.version} | tree)
    return _with_checksum(text.encode()).decode()


def _with_checksum(content: bytes) -> bytes:
    return content + _FOOTER + b"%08x\n" % zlib.crc32(content)


def is_unedited(content: bytes) -> bool:
    """Return whether a file is exactly what `next_spec_text` once returned, so that replacing it loses nothing."""
    return content == _with_checksum(content.rpartition(_FOOTER)[0])


def write_next_spec(run: RunFolder, study: Study) -> None:
    """Write the narrower spec into the run folder, unless someone has edited the one that is there."""
    stored = run.derived.next_spec()
    if stored is None or is_unedited(stored):
        run.derived.write_next_spec(next_spec_text(run, study))


def _narrowed(spec: Spec, effects: Sequence[Effect], best: Point | None) -> dict[str, Any]:
    """Narrow each setting by its effect, but keep the best model's value.

    A sweep holds the other settings, so it cannot see that a value does well only together with others.
    """
    space = dict(spec.space)
    best_values = spec.values() | best.settings if best else {}
    for effect in effects:
        key = effect.setting
        space[key] = _narrowed_dimension(spec.space[key], effect, is_whole=spec.takes(key, int))
        if best and is_used(key, best_values):
            space[key] = _with_value(space[key], best_values[key], spec.space[key])
    idle = idle_keys(spec.with_settings({"space": space}))  # such as epsilon, once no adaptive mode is left
    return {key: _plain(dimension) for key, dimension in space.items() if key not in idle}


def _with_value(narrowed: Dimension, value: Any, whole: Dimension) -> Dimension:
    """Widen a narrowed dimension to hold a value, if the whole one held it."""
    if isinstance(whole, list):
        assert isinstance(narrowed, list)
        return [listed for listed in whole if listed in narrowed or listed == value]
    if value is None or not whole.low <= value <= whole.high:
        return narrowed
    if isinstance(narrowed, list):  # the setting did not matter, so one value is enough
        return [value]
    return Range(low=min(narrowed.low, value), high=max(narrowed.high, value), log=narrowed.log)


def _plain(dimension: Dimension) -> Any:
    return dimension.model_dump(exclude_defaults=True) if isinstance(dimension, Range) else dimension


class _Candidate(NamedTuple):
    value: Any
    merit: float


def _merit(level: Level) -> float:
    return level.score - level.gap


def _narrowed_dimension(dimension: Dimension, effect: Effect, is_whole: bool) -> Dimension:
    """Return the part of a dimension that is worth searching again. ERM needs no place in it, being a reference.

    `is_whole` says that the key takes only whole numbers.
    """
    candidates = [
        _Candidate(value, _merit(level)) for level in effect.curve for value in _values_in(dimension, level, is_whole)
    ]
    if effect.verdict == "cannot_tell" or not candidates:
        return dimension
    best = max(candidates, key=lambda candidate: candidate.merit)
    if effect.verdict == "does_not_matter":
        return [best.value]
    good = [index for index, candidate in enumerate(candidates) if candidate.merit >= best.merit - SMALL_EFFECT]
    if isinstance(dimension, list):
        return [candidates[index].value for index in good]
    # The best value may lie anywhere between the good levels' neighbours.
    low = candidates[good[0] - 1].value if good[0] > 0 else dimension.low
    high = candidates[good[-1] + 1].value if good[-1] + 1 < len(candidates) else dimension.high
    return Range(low=low, high=high, log=dimension.log) if low < high else dimension


def _values_in(dimension: Dimension, level: Level, is_whole: bool) -> list[Any]:
    """Return a list of the level's value as the dimension has it. It is empty if the dimension has no such value."""
    if isinstance(dimension, list):
        if level.value == OFF:  # a key is turned off by 0, false or null
            return [listed for listed in dimension if not listed][:1]
        return [listed for listed in dimension if listed == level.value][:1]
    value = 0 if level.value == OFF else level.value
    if level.covers:  # the value is a bin's median
        value = round(value) if is_whole or value == round(value) else float(f"{value:.2g}")
    return [value] if value is not None and dimension.low <= value <= dimension.high else []
