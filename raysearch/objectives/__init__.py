"""One class per objective. A module in this folder is all that a new one needs."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from raysearch import user_code
from raysearch.errors import UserError, suggest
from raysearch.objectives.base import Objective

OBJECTIVES: dict[str, type[Objective]] = {
    kind.mode: kind
    for module in pkgutil.iter_modules(__path__)
    for kind in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if isinstance(kind, type) and issubclass(kind, Objective) and "mode" in vars(kind)
}


def objective_class(mode: str) -> type[Objective]:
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
    """From a spec's `objective` section, which also holds the settings of other modes."""
    kind = objective_class(section["mode"])
    names = (field.alias or name for name, field in kind.Settings.model_fields.items())
    objective = kind(kind.Settings.model_validate({name: section[name] for name in names}))
    objective.mode = section["mode"]
    return objective
