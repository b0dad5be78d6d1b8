"""An exported checkpoint: a PEFT folder, a model card, and what raysearch needs to use it again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.runs.records import FORMAT, read_record
from raysearch.runs.store import Store, checksums_of
from raysearch.schema import Record

_INFO = "raysearch.json"


class ExportInfo(Record):
    format: int = FORMAT
    checkpoint: str
    spec: Spec  # the trial's own, without the paths of its data
    labels: list[str]
    question: str
    answers: list[str]  # how the model spells each label
    answer_token_ids: list[int]
    dev: dict[str, Any]  # as `raysearch metrics --intervals` gives them
    versions: dict[str, str]
    checksums: dict[str, int] = {}  # CRC-32 of each file of weights


def write_export(folder: str | Path, info: ExportInfo, adapter: Mapping[str, bytes], card: str) -> str:
    store = Store(folder)
    if store.names():
        raise UserError(f"{store.location} is not empty. Choose another --out.")
    for name, content in {**adapter, "README.md": card.encode()}.items():
        store.write(name, content)
    weights = {name: content for name, content in adapter.items() if name.endswith(".safetensors")}
    store.write_json(_INFO, info.model_dump() | {"checksums": checksums_of(weights)})
    return store.location


def read_export(folder: str | Path) -> tuple[ExportInfo, dict[str, bytes]] | None:
    """None if the folder is no export."""
    store = Store(folder)
    info = read_record(store, ExportInfo, _INFO)
    if info is None:
        return None
    if not store.exists("adapter_model.safetensors"):
        raise UserError(f"{store.location} lacks adapter_model.safetensors. Export the checkpoint again.")
    return info, store.read_checked("", store.names("", ".safetensors"), info.checksums)
