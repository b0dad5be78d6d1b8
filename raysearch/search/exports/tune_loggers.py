"""Tune's loggers: its own two, and those that a spec names."""

import functools
import importlib
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ray.tune import Callback

from raysearch.errors import UserError

_SHORT_NAMES = {
    "mlflow": "ray.air.integrations.mlflow.MLflowLoggerCallback",
    "wandb": "ray.air.integrations.wandb.WandbLoggerCallback",
}
_BUILT_IN: dict[str, Any] = {"ray.tune.logger.JsonLoggerCallback": {}, "ray.tune.logger.CSVLoggerCallback": {}}


def named_callbacks(named: Mapping[str, Mapping[str, Any]]) -> list[Any]:
    """Build the callbacks of `search.callbacks`, or raise a `UserError` that names the one that cannot be built."""
    callbacks = []
    for name, options in named.items():
        module, _, class_name = _SHORT_NAMES.get(name, name).rpartition(".")
        if not module:
            raise UserError(f"search.callbacks: {name!r} is neither mlflow, wandb nor a class such as module.Callback.")
        try:
            if name in _SHORT_NAMES:
                importlib.import_module(name)  # Ray would notice only once trials run
            callbacks.append(getattr(importlib.import_module(module), class_name)(**options))
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise UserError(f"search.callbacks.{name} cannot be set up: {error}") from None
    return callbacks


class Loggers(Callback):
    """Calls each logger. One that raises is reported, and is not called again."""

    def __init__(self, named: Mapping[str, Mapping[str, Any]], warn: Callable[[str, Exception], None]) -> None:
        self._loggers = named_callbacks(_BUILT_IN | dict(named))
        self._warn = warn
        self._built_in_loggers = self._loggers[: len(_BUILT_IN)]
        self.folders: deque[Path] = deque()  # of trials whose files have changed, on the driver's disk

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks, and nothing ever loads that

    def _call(self, hook: str, *arguments: Any, **details: Any) -> None:
        trial = details.get("trial")
        is_for_probes = trial is not None and "task" in trial.config  # it would be an empty run in MLflow or W&B
        for logger in list(self._loggers):
            if is_for_probes and logger not in self._built_in_loggers:
                continue
            try:
                getattr(logger, hook)(*arguments, **details)
            except Exception as error:
                self._loggers.remove(logger)
                self._warn(type(logger).__name__, error)
        if trial and trial.local_path:
            self.folders.append(Path(trial.local_path))


# Every hook of Tune's callbacks is passed on to the loggers.
for _hook in vars(Callback):
    if _hook == "setup" or _hook.startswith("on_"):
        setattr(Loggers, _hook, functools.partialmethod(Loggers._call, _hook))
