"""An exported checkpoint: a PEFT folder or a whole model, a model card, and what raysearch needs to use it again.

It is made to be shared, so it holds no path of this machine.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.runs import upgrade_export
from raysearch.runs.checkpoints import ADAPTER_CONFIG, ADAPTER_FILES, required_files
from raysearch.runs.checksums import sealed_json
from raysearch.runs.partial_folders import whole_folder
from raysearch.runs.pins import NAME_KEYS, Pin
from raysearch.runs.records import read_record
from raysearch.runs.store import Store, checksums_of
from raysearch.schema import Record

_INFO = "raysearch.json"
_OF_THE_RUN_ALONE: dict[str, Any] = {
    "data.manifest": [],
    "data.root": None,
    "data.columns": {},
    "data.swap_words": {},
    "space": {},
    "search.include": [],
    "probes.space": {},
    "search.callbacks": {},
    "resources.deepspeed": {},
}


class ExportInfo(Record):
    format: int = 2
    checkpoint: str
    spec: Spec  # the trial's own, without the paths of its data
    labels: list[str]
    question: str
    answers: list[str]  # how the model spells each label
    answer_token_ids: list[int]
    dev: dict[str, Any]  # as `raysearch metrics --intervals` gives them
    versions: dict[str, str]
    models: list[Pin] = []  # the base models that it was trained on
    trained_on_dev: bool = False  # it was refitted on train and dev, and `dev` has its setting's figures out of fold
    merged: bool = False  # the folder is a whole model, and the adapter lies in a folder of its own
    checksums: dict[str, int] = {}  # CRC-32 of each file of weights

    def with_places(self, rename: Callable[[str], str]) -> "ExportInfo":
        """With other names for its models, and for any path among the settings of a user's objective."""
        values = self.spec.values()
        own = [key for key in self.spec.own_keys if str(values[key]).startswith(("/", "./", "~"))]
        names = {key: rename(values[key]) for key in (*(f"model.{key}" for key in NAME_KEYS), *own) if values[key]}
        models = [pin.model_copy(update={"name": rename(pin.name)}) for pin in self.models]
        return self.model_copy(update={"spec": self.spec.with_settings(names), "models": models})


def spec_to_export(spec: Spec, names_people: bool) -> Spec:
    return spec.with_settings(
        _OF_THE_RUN_ALONE | ({"data.train_group": None, "data.group_map": {}} if names_people else {})
    )


def without_cells(figures: dict[str, Any]) -> dict[str, Any]:
    """Where a group or a stratum is a person: the figures over all, without any text that could name one."""

    def numbers(tree: dict[str, Any]) -> dict[str, Any]:
        return {key: own for key, own in tree.items() if isinstance(own, int | float | None)}

    intervals = {key: own for key, own in figures["intervals"].items() if not isinstance(own, dict)}
    return numbers(figures) | {"scored_by": figures["scored_by"], "intervals": intervals}


def with_base_named(adapter: Mapping[str, bytes], rename: Callable[[str], str]) -> dict[str, bytes]:
    if ADAPTER_CONFIG not in adapter:
        return dict(adapter)
    config = json.loads(adapter[ADAPTER_CONFIG])
    if not isinstance(config, dict) or not isinstance(base := config.get("base_model_name_or_path"), str):
        raise UserError(f"The checkpoint's {ADAPTER_CONFIG} names no base model. Restore it from a copy.")
    config["base_model_name_or_path"] = rename(base)
    return {**adapter, ADAPTER_CONFIG: json.dumps(config, indent=1, sort_keys=True).encode()}


def _without_paths(tree: Any) -> Any:
    """transformers notes where it found each part, and a base model may say the same of its own."""
    if not isinstance(tree, dict):
        return tree
    return {
        key: _without_paths(value)
        for key, value in tree.items()
        if not (key.endswith(("path", "file", "dir")) and isinstance(value, str) and value.startswith(("/", "~", ".")))
    }


def _adapter_folder(info: ExportInfo) -> str:
    """transformers would apply an adapter that lay beside the merged weights a second time."""
    return "adapter/" if info.merged else ""


def write_export(
    store: Store, info: ExportInfo, adapter: Mapping[str, bytes], card: str, save_whole: Callable[[Path], None]
) -> None:
    with whole_folder(store, last=_INFO) as folder:
        if info.merged:
            save_whole(folder)
            for path in folder.glob("*config.json"):
                if (cleaned := _without_paths(saved := json.loads(path.read_bytes()))) != saved:
                    path.write_text(json.dumps(cleaned, indent=2))
        (folder / _adapter_folder(info)).mkdir(exist_ok=True)
        for name, content in adapter.items():
            (folder / _adapter_folder(info) / name).write_bytes(content)
        (folder / "README.md").write_bytes(card.encode())
        weights = {name: content for name, content in adapter.items() if name.endswith(".safetensors")}
        (folder / _INFO).write_bytes(sealed_json(info.model_dump() | {"checksums": checksums_of(weights)}))


def read_export(folder: str | Path) -> tuple[ExportInfo, dict[str, bytes]] | None:
    """None if the folder is no export."""
    store = Store(folder)
    info = read_record(store, ExportInfo, _INFO)
    if info is None:
        return None
    if info.checksums.keys() - ADAPTER_FILES:
        raise store.damaged(_INFO, "it lists what is no file of an adapter")
    inside = _adapter_folder(info)
    if not store.exists(weights := inside + required_files(info.checkpoint)[-1]):
        raise UserError(f"{store.location} lacks {weights}. Export the checkpoint again.")
    names = ADAPTER_FILES.intersection(store.names(inside, ".safetensors"))
    adapter = store.read_checked(inside, names, info.checksums)
    if info.format == 1:
        info = info.model_copy(update={"spec": upgrade_export.with_window_lengths(info.spec, adapter)})
    return info, adapter
