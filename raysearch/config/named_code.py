"""The user's code that a spec names. It is imported once, to learn its settings and its digest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from raysearch import user_code
from raysearch.config.sections import Code
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.objectives import OBJECTIVES, objective_class

_NAMING_KEYS = ("objective.mode", "model.backbone", "model.probe.encoder_of", "search.gap")
_HARMLESS = (None, "auto")
_KINDS: dict[Any, Literal["int", "float"]] = {int: "int", float: "float", int | None: "int", float | None: "float"}


def _names_given(key: str, values: Settings) -> list[str]:
    """Return the texts that the key can have: its own value, and those in the spaces and in `search.include`."""
    given = [values.get(key)]

    choices = values.get(f"space.{key}")
    if isinstance(choices, list):
        given += choices

    probe_choices = values.get(f"probes.space.{key}")
    probe_space = values.get("probes.space")
    if not probe_choices and isinstance(probe_space, dict):
        probe_choices = probe_space.get(key)
    if isinstance(probe_choices, list):
        given += probe_choices

    include = values.get("search.include")
    if isinstance(include, list):
        section, _, name = key.partition(".")
        for entry in include:
            if isinstance(entry, dict):
                is_nested = isinstance(entry.get(section), dict)
                given.append(entry[section].get(name) if is_nested else entry.get(key))
    return [value.strip() for value in given if isinstance(value, str)]


def import_paths(values: Settings) -> list[tuple[str, str]]:
    """Return a (key, import path) pair for each piece of the user's code that the values name."""
    return [(key, name) for key in _NAMING_KEYS for name in _names_given(key, values) if user_code.is_import_path(name)]


def _only_tunes(deepspeed: Mapping[str, Any]) -> bool:
    """Return whether DeepSpeed settings only tune it. Its other sections and its texts can name files and services."""
    for key, value in deepspeed.items():
        if key == "zero_optimization":
            if not _only_tunes(value):
                return False
        elif not (isinstance(value, int | float) or value in _HARMLESS):
            return False
    return True


def needing_trust(spec: Spec, *others: str) -> list[str]:
    """Describe what a stored spec would run that the user has not named in this process."""
    names = dict.fromkeys([*spec.code, *(name for _, name in import_paths(spec.values())), *others])
    untrusted = [f"the code {name}" for name in names if not user_code.is_usable(name)]
    if not _only_tunes(spec.resources.deepspeed):
        untrusted.append("its own resources.deepspeed")
    return untrusted


def _defaults(mode: str) -> dict[str, Any]:
    """Return the default of each of an objective's settings."""
    fields = objective_class(mode).Settings.model_fields
    for name, field in fields.items():
        if field.is_required():
            raise UserError(f"{mode} gives its setting {name} no default. Every setting needs one.")
    return {field.alias or name: field.get_default(call_default_factory=True) for name, field in fields.items()}


def _described(name: str, key: str) -> Code:
    fields = objective_class(name).Settings.model_fields if key == "objective.mode" else {}
    kinds = {field.alias or setting: _KINDS.get(field.annotation, "other") for setting, field in fields.items()}
    return Code(digest=user_code.digest(name), settings=kinds)


def spec_with_code(values: Settings, known: Mapping[str, Code], folder: Path) -> Spec:
    """Return the default spec, with the code that `values` name and the defaults of their objectives.

    Code that is `known` already is not imported.
    """
    code = dict(known)
    defaults: dict[str, Any] = {}
    for key, name in import_paths(values):
        if name not in code:
            user_code.trust(name, folder)
            code[name] = _described(name, key)
    modes = [mode for mode in _names_given("objective.mode", values) if mode in (*OBJECTIVES, *code.keys() - known)]
    for mode in modes:
        for name, value in _defaults(mode).items():
            is_given = {f"objective.{name}", f"space.objective.{name}"} & values.keys()
            if defaults.setdefault(name, value) != value and not is_given:
                raise UserError(f"{mode} and another objective give objective.{name} different defaults. Set it.")
    return Spec(code=code, objective=Spec().objective.model_dump() | defaults)
