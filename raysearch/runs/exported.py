"""An exported checkpoint: a PEFT folder or a whole model, a model card, and what raysearch needs to use it again."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.runs.checkpoints import required_files
from raysearch.runs.pins import Pin
from raysearch.runs.records import read_record
from raysearch.runs.store import Store, checksums_of
from raysearch.schema import Record

_INFO = "raysearch.json"


class ExportInfo(Record):
    format: int = 1
    checkpoint: str
    spec: Spec  # the trial's own, without the paths of its data
    labels: list[str]
    question: str
    answers: list[str]  # how the model spells each label
    answer_token_ids: list[int]
    dev: dict[str, Any]  # as `raysearch metrics --intervals` gives them
    versions: dict[str, str]
    models: list[Pin] = []  # the base models that it was trained on
    merged: bool = False  # the folder is a whole model, and the adapter lies in a folder of its own
    checksums: dict[str, int] = {}  # CRC-32 of each file of weights


def _adapter_folder(info: ExportInfo) -> str:
    """transformers would apply an adapter that lay beside the merged weights a second time."""
    return "adapter/" if info.merged else ""


def write_export(
    folder: str | Path, info: ExportInfo, adapter: Mapping[str, bytes], card: str, save_whole: Callable[[Path], None]
) -> str:
    store = Store(folder)
    if store.names():
        raise UserError(f"{store.location} is not empty. Choose another --out.")
    if info.merged:
        # On the same disk, since a temporary one may be too small.
        if store.local:
            store.local.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=store.local and store.local.parent) as scratch:
            save_whole(Path(scratch))
            for path in list(Path(scratch).iterdir()):
                store.write(path.name, path.read_bytes())
                path.unlink()
    for name, content in adapter.items():
        store.write(_adapter_folder(info) + name, content)
    store.write("README.md", card.encode())
    weights = {name: content for name, content in adapter.items() if name.endswith(".safetensors")}
    store.write_json(_INFO, info.model_dump() | {"checksums": checksums_of(weights)})
    return store.location


def read_export(folder: str | Path) -> tuple[ExportInfo, dict[str, bytes]] | None:
    """None if the folder is no export."""
    store = Store(folder)
    info = read_record(store, ExportInfo, _INFO)
    if info is None:
        return None
    inside = _adapter_folder(info)
    if not store.exists(weights := inside + required_files(info.checkpoint)[-1]):
        raise UserError(f"{store.location} lacks {weights}. Export the checkpoint again.")
    return info, store.read_checked(inside, store.names(inside, ".safetensors"), info.checksums)
