"""Tune logger callbacks that a spec names."""

import importlib
from collections.abc import Mapping
from typing import Any

from raysearch.errors import UserError

_SHORT_NAMES = {
    "mlflow": "ray.air.integrations.mlflow.MLflowLoggerCallback",
    "wandb": "ray.air.integrations.wandb.WandbLoggerCallback",
}


def named_callbacks(named: Mapping[str, Mapping[str, Any]]) -> list[Any]:
    callbacks = []
    for name, options in named.items():
        module, _, kind = _SHORT_NAMES.get(name, name).rpartition(".")
        if not module:
            raise UserError(f"search.callbacks: {name!r} is neither mlflow, wandb nor a class such as module.Callback.")
        try:
            if name in _SHORT_NAMES:
                importlib.import_module(name)  # Ray would notice only once trials run
            callbacks.append(getattr(importlib.import_module(module), kind)(**options))
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise UserError(f"search.callbacks.{name} cannot be set up: {error}") from None
    return callbacks
