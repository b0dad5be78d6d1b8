"""The part of a run folder that holds checkpoints and training states."""

import contextlib
import itertools
import json
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from raysearch.errors import UserError, suggest
from raysearch.runs.checksums import checksums_of, encode_table, encode_tensors
from raysearch.runs.probes import ProbeFolder
from raysearch.runs.records import FIRST_PROBE, SPEECH_WEIGHTS, Checkpoint, checkpoint_name, names_a_probe, read_record
from raysearch.runs.store import Store

_STATE = "state.safetensors"
_FOLD_PREDICTIONS = "fold-predictions.parquet"
_CHECKSUMS = "checksums.json"
ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = "adapter_model.safetensors"
ADAPTER_FILES = {ADAPTER_CONFIG, _ADAPTER_WEIGHTS, SPEECH_WEIGHTS}  # any other file beside them is ignored


def _progress(trial: int) -> str:
    return f"progress/t{trial:03d}.safetensors"


def required_files(checkpoint: str) -> list[str]:
    """Return the files that the checkpoint's adapter must have. The last one holds its weights."""
    return [SPEECH_WEIGHTS] if names_a_probe(checkpoint) else [ADAPTER_CONFIG, _ADAPTER_WEIGHTS]


class CheckpointFolder:
    """Reads and writes a run's checkpoints, and the training states from which trials resume."""

    def __init__(self, location: str | Path) -> None:
        self.store = Store(location)
        self.location = self.store.location
        self.probes = ProbeFolder(self.store)
        self._checkpoints: dict[str, Checkpoint] = {}  # a record never changes, so it is read once

    def add_checkpoint(
        self,
        checkpoint: Checkpoint,
        adapter: Mapping[str, bytes],
        predictions: pa.Table,
        state: bytes | None,
        is_starting_point: bool = False,
        fold_predictions: pa.Table | None = None,
    ) -> None:
        """Store a checkpoint. Its record is written last: without it, the checkpoint does not exist.

        With `is_starting_point`, its state is kept for other trials that share its training so far.
        """
        files = {f"adapter/{name}": content for name, content in adapter.items()}
        files["predictions.parquet"] = encode_table(predictions)
        if adapter:
            files[_CHECKSUMS] = json.dumps(checksums_of(adapter)).encode()
        if fold_predictions is not None:
            files[_FOLD_PREDICTIONS] = encode_table(fold_predictions)
        if state is not None:
            files[_STATE] = encode_tensors(state)
        for name, content in files.items():
            self.store.write(f"checkpoints/{checkpoint.name}/{name}", content)
        self._record(checkpoint)
        if is_starting_point and not self.starting_point(str(checkpoint.stretch)):
            self.store.write_json(f"shared/{checkpoint.stretch}.json", checkpoint.name)

    def add_probe_weights(self, checkpoint: str, adapter: Mapping[str, bytes]) -> None:
        """Store a refitted probe, the weights last. Its record and its predictions are already in its batch."""
        folder = f"checkpoints/{checkpoint}"
        self.store.write_table(f"{folder}/predictions.parquet", self.dev_predictions(checkpoint))
        self.store.write(f"{folder}/{_CHECKSUMS}", json.dumps(checksums_of(adapter)).encode())
        self.store.write(f"{folder}/adapter/{SPEECH_WEIGHTS}", adapter[SPEECH_WEIGHTS])

    def add_shared_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Store a copy of another trial's checkpoint. The training state stays with the original."""
        source = str(checkpoint.shared_from)
        tables = {"predictions.parquet", _FOLD_PREDICTIONS, _CHECKSUMS}.intersection(
            self.store.names(f"checkpoints/{source}")
        )
        for name in (*self._adapter_files(source), *tables):
            self.store.copy(f"checkpoints/{source}/{name}", f"checkpoints/{checkpoint.name}/{name}")
        self._record(checkpoint)

    def _record(self, checkpoint: Checkpoint) -> None:
        self.store.write_json(f"checkpoints/{checkpoint.name}/record.json", checkpoint.model_dump())
        self._drop_state_of(checkpoint.trial, checkpoint.evaluation - 1)

    def starting_point(self, sharing_key: str) -> Checkpoint | None:
        """Return the checkpoint with this sharing key, if its state is kept for other trials to continue from."""
        name = self.store.read_json(f"shared/{sharing_key}.json")
        if not name or not self.store.exists(f"checkpoints/{name}/{_STATE}"):
            return None
        checkpoint = self._find(name)
        return checkpoint if checkpoint and checkpoint.stretch == sharing_key else None

    def starting_points(self) -> list[Checkpoint]:
        sharing_keys = (name.removesuffix(".json") for name in self.store.names("shared", ".json"))
        return list(filter(None, map(self.starting_point, sharing_keys)))

    def drop_starting_point(self, checkpoint: Checkpoint) -> None:
        self.store.delete(f"checkpoints/{checkpoint.name}/{_STATE}")
        self.store.delete(f"shared/{checkpoint.stretch}.json")

    def _find(self, name: str) -> Checkpoint | None:
        if names_a_probe(name):
            return self.probes.find(name)
        if name not in self._checkpoints:
            record = read_record(self.store, Checkpoint, f"checkpoints/{name}/record.json")
            if record:
                self._checkpoints[name] = record
        return self._checkpoints.get(name)

    def checkpoint(self, name: str) -> Checkpoint:
        """Return the checkpoint of this name. Raises UserError if there is none."""
        record = self._find(name) if "/" not in name else None
        if record is None:
            known = [checkpoint.name for checkpoint in (*self.checkpoints(), *self.probes.checkpoints())]
            raise UserError(f"{self.location} has no checkpoint {name!r}. {suggest(name, known)}")
        return record

    def checkpoints(self) -> list[Checkpoint]:
        """Return the checkpoints of the fine-tuned trials, in order. Probes are not among them."""
        names = (name for name in self.store.names("checkpoints") if not names_a_probe(name))
        records = filter(None, map(self._find, names))
        return sorted(records, key=lambda checkpoint: (checkpoint.trial, checkpoint.evaluation))

    def checkpoints_of(self, trial: int) -> list[Checkpoint]:
        if trial >= FIRST_PROBE:
            return [probe for probe in self.probes.checkpoints() if probe.trial == trial]
        records = (self._find(checkpoint_name(trial, evaluation)) for evaluation in itertools.count(1))
        return list(filter(None, itertools.takewhile(bool, records)))

    def address_of(self, checkpoint: str) -> str:
        return self.store.address(f"checkpoints/{checkpoint}")

    def state(self, checkpoint: str) -> bytes:
        return self.store.read_tensors(f"checkpoints/{checkpoint}/{_STATE}")

    def _adapter_files(self, checkpoint: str) -> list[str]:
        names = self.store.names(f"checkpoints/{checkpoint}/adapter")
        return [f"adapter/{name}" for name in names if name in ADAPTER_FILES]

    def has_adapter(self, checkpoint: str) -> bool:
        return self.store.exists(f"checkpoints/{checkpoint}/adapter/{required_files(checkpoint)[0]}")

    def adapter(self, checkpoint: str) -> dict[str, bytes]:
        """Return the adapter's files by name. Raises UserError if they were dropped or are damaged."""
        names = [name.removeprefix("adapter/") for name in self._adapter_files(checkpoint)]
        if not names:
            raise UserError(
                f"{checkpoint} has figures but no weights: the search drops those far from the front. "
                f"`raysearch train --replay {self.location}:{self.checkpoint(checkpoint).trial}` trains it again."
            )
        checksums = self.store.read_json(f"checkpoints/{checkpoint}/{_CHECKSUMS}") or {}
        if not isinstance(checksums, dict) or checksums.keys() - ADAPTER_FILES:
            raise self.store.damaged(f"checkpoints/{checkpoint}/{_CHECKSUMS}", "it lists what is no file of an adapter")
        needed = [*names, *required_files(checkpoint)]
        return self.store.read_checked(f"checkpoints/{checkpoint}/adapter/", needed, checksums)

    def drop_adapter(self, checkpoint: str) -> None:
        """Delete an adapter. Its configuration goes first, so that a part is never taken for a whole one."""
        for name in sorted(self._adapter_files(checkpoint), key=lambda name: not name.endswith(ADAPTER_CONFIG)):
            self.store.delete(f"checkpoints/{checkpoint}/{name}")

    def dev_predictions(self, checkpoint: str, columns: list[str] | None = None) -> pa.Table:
        return self.store.read_table(f"checkpoints/{checkpoint}/predictions.parquet", columns)

    def fold_predictions(self, checkpoint: str) -> pa.Table:
        return self.store.read_table(f"checkpoints/{checkpoint}/{_FOLD_PREDICTIONS}")

    def _drop_state_of(self, trial: int, evaluation: int) -> None:
        """Delete the state of that evaluation, unless it is shared, and the progress saved since then."""
        self.store.delete(_progress(trial))
        checkpoint = self._find(checkpoint_name(trial, evaluation)) if evaluation else None
        if checkpoint and self.store.read_json(f"shared/{checkpoint.stretch}.json") != checkpoint.name:
            self.store.delete(f"checkpoints/{checkpoint.name}/{_STATE}")

    def progress(self, trial: int) -> bytes | None:
        """Return the state last saved between two evaluations. A damaged one is ignored, and costs only that work."""
        with contextlib.suppress(UserError):
            return self.store.read_tensors(_progress(trial))
        return None

    def write_progress(self, trial: int, state: bytes) -> None:
        self.store.write_tensors(_progress(trial), state)
