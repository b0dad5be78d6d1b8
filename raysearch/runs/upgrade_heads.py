"""Reads the two probes of a run of format 2, which called them linear heads. They keep their names and folders."""

from typing import Any

import pyarrow as pa

from raysearch.config.probe_plan import CORRECTED, PLAIN
from raysearch.config.sections import Resources
from raysearch.config.settings import Role
from raysearch.runs.records import FIRST_PROBE, Checkpoint, Trial, read_record
from raysearch.runs.store import Store

_OUT_OF_FOLD = "out-of-fold.parquet"
_HEADS: dict[str, tuple[Role, dict[str, Any]]] = {"head-plain": ("plain_head", PLAIN), "head": ("head", CORRECTED)}


def stored_probes(store: Store) -> list[tuple[Trial, Checkpoint]]:
    """Return both probes or neither: a search that was killed between them fits its probes again."""
    probes = []
    for number, (name, (role, settings)) in enumerate(_HEADS.items(), FIRST_PROBE):
        stored = read_record(store, Checkpoint, f"checkpoints/{name}/record.json")
        if stored is None:
            return []
        trial = Trial(number=number, settings=settings, resources=Resources(), role=role, started=stored.recorded)
        probes.append((trial, stored.model_copy(update={"trial": number, "stored_name": name})))
    return probes


def has_answers_to_train(store: Store) -> bool:
    """Return whether there are predictions for the training split. They were made only where it was skewed."""
    return store.exists(_OUT_OF_FOLD)


def answers_out_of_fold(store: Store, name: str) -> pa.Table:
    """Return the probe's predictions for dev, followed by those for train."""
    on_dev = store.read_table(f"checkpoints/{name}/predictions.parquet", ["prediction"])["prediction"].to_pylist()
    on_train = store.read_table(_OUT_OF_FOLD, [name])[name].to_pylist() if has_answers_to_train(store) else []
    return pa.table({"prediction": on_dev + on_train})
