"""The part of a run folder that holds its probes.

A search has hundreds, so they are stored a batch at a time: one file of records, and one table of their answers.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raysearch.runs import upgrade_heads
from raysearch.runs.modalities import Modalities
from raysearch.runs.records import SPEECH_WEIGHTS, Checkpoint, Trial, read_record
from raysearch.runs.store import Store
from raysearch.schema import Record

_SECOND_STAGE = "probes/second-stage.json"
_MODALITIES = "probes/modalities.json"
_LOWEST_SCORE = -60_000.0  # a log-probability that float16 still holds


class ProbeRecord(Record):
    trial: Trial
    checkpoint: Checkpoint | None  # None if it diverged


class ProbeBatch(Record):
    probes: list[ProbeRecord]


class SecondStage(Record):
    """What the fine-tuned trials take from the probes. It is written once, so that it holds for all of them."""

    tuning: dict[str, Any] = {}  # the keys of `model` for the frozen probe that a trial starts from
    settings: list[dict[str, Any]] = []  # the objectives of the best probes, to be tried first
    is_exhausted: bool = False  # the probes' space ran out of settings before their budget did


def as_stored(scores: np.ndarray) -> np.ndarray:
    """Return log-probabilities in half precision. A probe's figures come from these, so they can be recomputed."""
    return np.maximum(scores, _LOWEST_SCORE).astype(np.float16)


class ProbeFolder:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._batches: dict[str, list[ProbeRecord]] = {}  # a batch never changes, so it is read once
        self._batch_of: dict[str, str] = {}  # by checkpoint
        self._by_number: dict[int, ProbeRecord] = {}
        self._second_stage: SecondStage | None = None
        self._modalities: Modalities | None = None
        self._table = functools.lru_cache(maxsize=2)(store.read_table)

    def add(self, records: Sequence[ProbeRecord], scores: Mapping[str, np.ndarray]) -> None:
        """Store a batch of probes, with `scores` by checkpoint. It exists once its records, which go last, do."""
        name = f"probes/p{records[0].trial.number}"
        self._store.write_table(f"{name}.parquet", pa.table({key: value.ravel() for key, value in scores.items()}))
        self._store.write_json(f"{name}.json", ProbeBatch(probes=list(records)).model_dump())
        self._remember(name, list(records))

    def _remember(self, batch: str, records: list[ProbeRecord]) -> None:
        self._batches[batch] = records
        self._by_number.update((record.trial.number, record) for record in records)
        self._batch_of.update((record.checkpoint.name, batch) for record in records if record.checkpoint)

    def records(self) -> list[ProbeRecord]:
        """Return every probe's record, in the order of their numbers."""
        for file in self._store.names("probes", ".json"):
            name = f"probes/{file.removesuffix('.json')}"
            if file.startswith("p") and name not in self._batches:
                batch = read_record(self._store, ProbeBatch, f"{name}.json")
                self._remember(name, batch.probes if batch else [])
        old_probes = [] if self._batches else upgrade_heads.stored_probes(self._store)
        if old_probes:  # format 2 has no batches
            self._remember("", [ProbeRecord(trial=trial, checkpoint=checkpoint) for trial, checkpoint in old_probes])
        numbers = sorted(self._by_number)
        if numbers and numbers[-1] - numbers[0] >= len(numbers):
            missing = next(number for number in range(numbers[0], numbers[-1]) if number not in self._by_number)
            raise self._store.damaged(f"probes/p{missing}.json")
        return [self._by_number[number] for number in numbers]

    @property
    def count(self) -> int:
        """How many probes have been read or written so far. Asking reads nothing."""
        return len(self._by_number)

    def record(self, number: int) -> ProbeRecord | None:
        if number not in self._by_number:
            self.records()
        return self._by_number.get(number)

    def checkpoints(self) -> list[Checkpoint]:
        return [record.checkpoint for record in self.records() if record.checkpoint]

    def find(self, name: str) -> Checkpoint | None:
        if name not in self._batch_of:
            self.records()
        if name not in self._batch_of:
            return None
        checkpoints = (record.checkpoint for record in self._batches[self._batch_of[name]])
        return next(checkpoint for checkpoint in checkpoints if checkpoint and checkpoint.name == name)

    def scores(self, checkpoint: str, labels: int) -> np.ndarray | None:
        """Return log-probabilities [utterances, labels], out of fold, for the `cross_validated` utterances.

        Returns None for an unknown checkpoint, and for a probe of format 2, which has none stored.
        """
        batch = self._batch_of[checkpoint] if self.find(checkpoint) else None
        if not batch:
            return None
        table = self._table(f"{batch}.parquet")
        if checkpoint not in table.column_names or len(table) % labels:
            raise self._store.damaged(f"{batch}.parquet", f"it lacks the answers of {checkpoint}")
        return table[checkpoint].to_numpy().astype(np.float32).reshape(-1, labels)

    def second_stage(self) -> SecondStage | None:
        """Return what the fine-tuned trials take from the probes, or None until the probes have been searched."""
        if self._second_stage is None:
            self._second_stage = read_record(self._store, SecondStage, _SECOND_STAGE)
        if self._second_stage is None and any(probe.stored_name for probe in self.checkpoints()[:1]):
            self._second_stage = SecondStage()  # in format 2, trials took nothing from the probes
        return self._second_stage

    def write_second_stage(self, second_stage: SecondStage) -> None:
        self._store.write_json(_SECOND_STAGE, second_stage.as_json())

    def modalities(self) -> Modalities | None:
        """Return which modality the probes use, or None until that has been decided."""
        if self._modalities is None:
            self._modalities = read_record(self._store, Modalities, _MODALITIES)
        return self._modalities

    def write_modalities(self, modalities: Modalities) -> None:
        self._store.write_json(_MODALITIES, modalities.as_json())

    def add_first_fold_weights(self, checkpoint: str, adapter: Mapping[str, bytes]) -> None:
        self._store.write_tensors(_first_fold_file(checkpoint), adapter[SPEECH_WEIGHTS])

    def first_fold_weights(self, checkpoint: str) -> dict[str, bytes] | None:
        """Return the adapter of the probe's fit without the first fold. Only the probes' own choice has one."""
        name = _first_fold_file(checkpoint)
        return {SPEECH_WEIGHTS: self._store.read_tensors(name)} if self._store.exists(name) else None


def _first_fold_file(checkpoint: str) -> str:
    return f"probes/first-fold-{checkpoint}.safetensors"
