"""The objectives that a trial can minimise, one class each. A class in any module of this folder is found by itself."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from raysearch import user_code
from raysearch.errors import UserError, suggest
from raysearch.objectives.base import Objective


def _built_in_objectives() -> dict[str, type[Objective]]:
    """Return, by mode, each subclass of `Objective` in this package that sets a `mode` of its own."""
    by_mode = {}
    for module in pkgutil.iter_modules(__path__):
        for member in vars(importlib.import_module(f"{__name__}.{module.name}")).values():
            if isinstance(member, type) and issubclass(member, Objective) and "mode" in vars(member):
                by_mode[member.mode] = member
    return by_mode


OBJECTIVES = _built_in_objectives()


def objective_class(mode: str) -> type[Objective]:
    """Return the class of a built-in mode or of an import path. Raises `UserError` if that is no objective."""
    if not user_code.is_import_path(mode):
        if mode not in OBJECTIVES:
            raise UserError(f"objective.mode is {mode!r}, which is no objective. {suggest(mode, OBJECTIVES)}")
        return OBJECTIVES[mode]
    kind = user_code.imported(mode)
    if not (isinstance(kind, type) and issubclass(kind, Objective)):
        raise UserError(f"objective.mode is {mode}, which is no subclass of raysearch.objectives.Objective.")
    if not issubclass(kind.Settings, Objective.Settings):
        raise UserError(f"The Settings of {mode} must be a subclass of Objective.Settings.")
    return kind


def objective_for(section: Mapping[str, Any]) -> Objective:
    """Return a new objective from a spec's `objective` section. The settings of other modes there are ignored."""
    kind = objective_class(section["mode"])
    names = (field.alias or name for name, field in kind.Settings.model_fields.items())
    objective = kind(kind.Settings.model_validate({name: section[name] for name in names}))
    objective.mode = section["mode"]
    return objective
