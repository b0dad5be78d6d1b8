"""What a run keeps of its test split: each checkpoint's predictions, and every look at them."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from raysearch.errors import UserError
from raysearch.runs.records import RunInfo, SplitUse, read_record
from raysearch.runs.store import Store


def _own_uses(store: Store) -> dict[str, SplitUse]:
    names = (f"test-uses/{name}" for name in store.names("test-uses", ".json"))
    return {name: use for name in names if (use := read_record(store, SplitUse, name))}


class HeldOut:
    def __init__(self, store: Store, info: RunInfo) -> None:
        self._store, self._info = store, info

    def predictions(self, checkpoint: str) -> pa.Table | None:
        name = f"checkpoints/{checkpoint}/test-predictions.parquet"
        return self._store.read_table(name) if self._store.exists(name) else None

    def add_predictions(self, checkpoint: str, predictions: pa.Table) -> None:
        self._store.write_table(f"checkpoints/{checkpoint}/test-predictions.parquet", predictions)

    def _original(self) -> Store | None:
        """Of the run that this one replays, if it is still there."""
        with contextlib.suppress(OSError, UserError):
            info = self._info.replay_of and read_record(store := Store(self._info.replay_of), RunInfo, "run.json")
            if info and info.data_fingerprint == self._info.data_fingerprint:
                return store
        return None

    def _uses(self) -> dict[str, SplitUse]:
        """A result speaks of its own run's checkpoints, so only the fact of a use passes between runs."""
        theirs = _own_uses(original) if (original := self._original()) else {}
        return {name: use.model_copy(update={"result": None}) for name, use in theirs.items()} | _own_uses(self._store)

    def uses(self) -> list[SplitUse]:
        """By this run, its replays, and the run that it replays."""
        return sorted(self._uses().values(), key=lambda use: use.time)

    def pass_uses_to(self, store: Store) -> None:
        for name, use in self._uses().items():
            if not store.exists(name):
                store.write_json(name, use.as_json() | {"result": None})

    def begin_use(self, command: str) -> Callable[[dict[str, Any]], None]:
        """Record a use before anything is looked at. The function that is returned adds its result."""
        name, use = f"test-uses/{time.time_ns()}.json", SplitUse(command=command, time=time.time()).as_json()
        self._store.write_json(name, use)
        if original := self._original():
            with contextlib.suppress(OSError):  # it may be someone else's, and read-only
                original.write_json(name, use)
        return lambda result: self._store.write_json(name, use | {"result": result})
