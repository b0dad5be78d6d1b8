"""The two linear heads of a run of format 2, as the probes that they are. They keep their names and their folders."""

from typing import Any

import pyarrow as pa

from raysearch.config.probe_plan import CORRECTED, PLAIN
from raysearch.config.sections import Resources
from raysearch.config.settings import Role
from raysearch.runs.records import FIRST_PROBE, Checkpoint, Trial, read_record
from raysearch.runs.store import Store

_OUT_OF_FOLD = "out-of-fold.parquet"
_HEADS: dict[str, tuple[Role, dict[str, Any]]] = {"head-plain": ("plain_head", PLAIN), "head": ("head", CORRECTED)}


def stored_heads(store: Store) -> list[tuple[Trial, Checkpoint]]:
    """Both or neither: a search that was killed between them fits its probes anew."""
    heads = []
    for number, (name, (role, settings)) in enumerate(_HEADS.items(), FIRST_PROBE):
        if (stored := read_record(store, Checkpoint, f"checkpoints/{name}/record.json")) is None:
            return []
        trial = Trial(number=number, settings=settings, resources=Resources(), role=role, started=stored.recorded)
        heads.append((trial, stored.model_copy(update={"trial": number, "stored_name": name})))
    return heads


def has_answers_to_train(store: Store) -> bool:
    """They were made only where the training split was skewed."""
    return store.exists(_OUT_OF_FOLD)


def answers_out_of_fold(store: Store, name: str) -> pa.Table:
    """To dev, and then to train."""
    on_dev = store.read_table(f"checkpoints/{name}/predictions.parquet", ["prediction"])["prediction"].to_pylist()
    on_train = store.read_table(_OUT_OF_FOLD, [name])[name].to_pylist() if has_answers_to_train(store) else []
    return pa.table({"prediction": on_dev + on_train})
