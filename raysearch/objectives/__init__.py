"""One class per objective. A module in this folder is all that a new one needs."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from raysearch.errors import UserError, suggest
from raysearch.objectives.base import Objective

OBJECTIVES: dict[str, type[Objective]] = {
    kind.mode: kind
    for module in pkgutil.iter_modules(__path__)
    for kind in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if isinstance(kind, type) and issubclass(kind, Objective) and "mode" in vars(kind)
}


def objective_for(section: Mapping[str, Any]) -> Objective:
    """From a spec's `objective` section, which also holds the settings of other modes."""
    if (mode := section["mode"]) not in OBJECTIVES:
        raise UserError(f"objective.mode is {mode!r}, which is no objective. {suggest(mode, OBJECTIVES)}")
    kind = OBJECTIVES[mode]
    names = (field.alias or name for name, field in kind.Settings.model_fields.items())
    return kind(kind.Settings.model_validate({name: section[name] for name in names}))
