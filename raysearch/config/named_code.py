"""The user's code that a spec names. It is imported once, to learn its settings and its digest."""

from collections.abc import Iterator, Mapping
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


def _named(key: str, values: Settings) -> Iterator[str]:
    """The key's own value, and those that the spaces and `search.include` give it."""
    choices, include, (section, _, name) = values.get(f"space.{key}"), values.get("search.include"), key.partition(".")
    found = [values.get(key), *(choices if isinstance(choices, list) else ())]
    probe_space = values.get("probes.space")
    probe_choices = values.get(f"probes.space.{key}") or (isinstance(probe_space, dict) and probe_space.get(key))
    found += probe_choices if isinstance(probe_choices, list) else []
    for entry in include if isinstance(include, list) else ():
        if isinstance(entry, dict):
            found.append(entry[section].get(name) if isinstance(entry.get(section), dict) else entry.get(key))
    return (own.strip() for own in found if isinstance(own, str))


def import_paths(values: Settings) -> list[tuple[str, str]]:
    """Each with the key that names it."""
    return [(key, name) for key in _NAMING_KEYS for name in _named(key, values) if user_code.is_import_path(name)]


def _only_tunes(deepspeed: Mapping[str, Any]) -> bool:
    """DeepSpeed's other sections, and its texts, name files to write and services to call."""
    return all(
        _only_tunes(value) if key == "zero_optimization" else isinstance(value, int | float) or value in _HARMLESS
        for key, value in deepspeed.items()
    )


def needing_trust(spec: Spec, *others: str) -> list[str]:
    """What a stored spec would have run that the user has not named in this process."""
    names = dict.fromkeys([*spec.code, *(name for _, name in import_paths(spec.values())), *others])
    code = [f"the code {name}" for name in names if not user_code.is_usable(name)]
    return code + ["its own resources.deepspeed"] * (not _only_tunes(spec.resources.deepspeed))


def _defaults(mode: str) -> dict[str, Any]:
    fields = objective_class(mode).Settings.model_fields
    for name in (name for name, field in fields.items() if field.is_required()):
        raise UserError(f"{mode} gives its setting {name} no default. Every setting needs one.")
    return {field.alias or name: field.get_default(call_default_factory=True) for name, field in fields.items()}


def _described(name: str, key: str) -> Code:
    fields = objective_class(name).Settings.model_fields if key == "objective.mode" else {}
    kinds = {field.alias or own: _KINDS.get(field.annotation, "other") for own, field in fields.items()}
    return Code(digest=user_code.digest(name), settings=kinds)


def spec_with_code(values: Settings, known: Mapping[str, Code], folder: Path) -> Spec:
    """The defaults, with those of the objectives that `values` name. What is `known` already is not imported."""
    code, defaults = dict(known), dict[str, Any]()
    for key, name in import_paths(values):
        if name not in code:
            user_code.trust(name, folder)
            code[name] = _described(name, key)
    modes = [mode for mode in _named("objective.mode", values) if mode in (*OBJECTIVES, *code.keys() - known)]
    for mode in modes:
        for name, value in _defaults(mode).items():
            is_given = {f"objective.{name}", f"space.objective.{name}"} & values.keys()
            if defaults.setdefault(name, value) != value and not is_given:
                raise UserError(f"{mode} and another objective give objective.{name} different defaults. Set it.")
    return Spec(code=code, objective=Spec().objective.model_dump() | defaults)
