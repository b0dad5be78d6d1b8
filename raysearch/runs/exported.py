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
from raysearch.runs.checksums import checksum_of_file, checksums_of, encode_json, is_as_listed
from raysearch.runs.partial_folders import whole_folder
from raysearch.runs.pins import NAME_KEYS, Pin
from raysearch.runs.records import read_record
from raysearch.runs.store import Store
from raysearch.schema import Record

_INFO = "raysearch.json"
ONNX_FOLDER = "onnx"
ONNX_MODEL = f"{ONNX_FOLDER}/model.onnx"
ONNX_DETECTOR = f"{ONNX_FOLDER}/silero_vad.onnx"
_NOT_EXPORTED: dict[str, Any] = {
    "data.manifest": [],
    "data.root": None,
    "data.columns": {},
    "data.swap_words": {},
    "space": {},
    "search.include": [],
    "probes.space": {},
    "probes.modalities": ["speech"],
    "search.callbacks": {},
    "resources.deepspeed": {},
}


class ExportInfo(Record):
    """The content of an export's `raysearch.json`."""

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
    checksums: dict[str, str | int] = {}  # of each file of weights
    onnx_checksums: dict[str, str | int] = {}  # of the files in `ONNX_FOLDER`, which only a speech probe has

    def with_renamed_paths(self, rename: Callable[[str], str]) -> "ExportInfo":
        """Return a copy in which its models are renamed, and so is any path among the settings of the user's code."""
        values = self.spec.values()
        model_keys = [f"model.{key}" for key in NAME_KEYS]
        path_keys = [key for key in self.spec.own_keys if str(values[key]).startswith(("/", "./", "~"))]
        names = {key: rename(values[key]) for key in model_keys + path_keys if values[key]}
        models = [pin.model_copy(update={"name": rename(pin.name)}) for pin in self.models]
        return self.model_copy(update={"spec": self.spec.with_settings(names), "models": models})


def spec_to_export(spec: Spec, names_people: bool) -> Spec:
    """Return the spec without what only its run needs, and without the groups' names if those name people."""
    cleared = dict(_NOT_EXPORTED)
    if names_people:
        cleared |= {"data.train_group": None, "data.group_map": {}}
    return spec.with_settings(cleared)


def without_cells(figures: dict[str, Any]) -> dict[str, Any]:
    """Return only the overall figures, with no text that could name a group or a stratum that is a person."""
    numbers = {key: value for key, value in figures.items() if isinstance(value, int | float | None)}
    intervals = {key: interval for key, interval in figures["intervals"].items() if not isinstance(interval, dict)}
    return numbers | {"scored_by": figures["scored_by"], "intervals": intervals}


def with_base_named(adapter: Mapping[str, bytes], rename: Callable[[str], str]) -> dict[str, bytes]:
    """Return the adapter's files, with the base model renamed in its configuration."""
    if ADAPTER_CONFIG not in adapter:
        return dict(adapter)
    config = json.loads(adapter[ADAPTER_CONFIG])
    base = config.get("base_model_name_or_path") if isinstance(config, dict) else None
    if not isinstance(base, str):
        raise UserError(f"The checkpoint's {ADAPTER_CONFIG} names no base model. Restore it from a copy.")
    config["base_model_name_or_path"] = rename(base)
    return {**adapter, ADAPTER_CONFIG: json.dumps(config, indent=1, sort_keys=True).encode()}


def _without_paths(tree: Any) -> Any:
    """Return a configuration without the local paths at which transformers found each part of the model."""
    if not isinstance(tree, dict):
        return tree
    return {
        key: _without_paths(value)
        for key, value in tree.items()
        if not (key.endswith(("path", "file", "dir")) and isinstance(value, str) and value.startswith(("/", "~", ".")))
    }


def _adapter_folder(info: ExportInfo) -> str:
    """Return the adapter's subfolder. Beside merged weights, transformers would apply it a second time."""
    return "adapter/" if info.merged else ""


def write_export(
    store: Store, info: ExportInfo, adapter: Mapping[str, bytes], card: str, save_whole: Callable[[Path], None]
) -> None:
    """Write an export, whole or not at all. `save_whole` saves the merged model into the folder it is given."""
    with whole_folder(store, last=_INFO) as folder:
        if info.merged:
            save_whole(folder)
            for path in folder.glob("*config.json"):
                saved = json.loads(path.read_bytes())
                cleaned = _without_paths(saved)
                if cleaned != saved:
                    path.write_text(json.dumps(cleaned, indent=2))
        (folder / _adapter_folder(info)).mkdir(exist_ok=True)
        for name, content in adapter.items():
            (folder / _adapter_folder(info) / name).write_bytes(content)
        (folder / "README.md").write_bytes(card.encode())
        weights = {name: content for name, content in adapter.items() if name.endswith(".safetensors")}
        onnx = {path.name: checksum_of_file(path) for path in sorted(folder.glob(f"{ONNX_FOLDER}/*"))}
        checksums = {"checksums": checksums_of(weights), "onnx_checksums": onnx}
        (folder / _INFO).write_bytes(encode_json(info.model_dump() | checksums))


def require_whole_onnx(folder: Path, checksums: Mapping[str, str | int]) -> None:
    """Raise a UserError if one of the export's ONNX files is missing or has changed."""
    for name in (ONNX_MODEL, ONNX_DETECTOR, *(f"{ONNX_FOLDER}/{Path(listed).name}" for listed in checksums)):
        if not (folder / name).is_file():
            raise Store(folder).damaged(name)
    for name, listed in checksums.items():
        if not is_as_listed(checksum_of_file(folder / ONNX_FOLDER / Path(name).name), listed):
            raise Store(folder).damaged(f"{ONNX_FOLDER}/{name}", "its content has changed")


def read_export(folder: str | Path) -> tuple[ExportInfo, dict[str, bytes]] | None:
    """Return an export's description and its adapter's files, or None if the folder is no export."""
    store = Store(folder)
    info = read_record(store, ExportInfo, _INFO)
    if info is None:
        return None
    if info.checksums.keys() - ADAPTER_FILES:
        raise store.damaged(_INFO, "it lists what is no file of an adapter")
    inside = _adapter_folder(info)
    weights = inside + required_files(info.checkpoint)[-1]
    if not store.exists(weights):
        raise UserError(f"{store.location} lacks {weights}. Export the checkpoint again.")
    names = ADAPTER_FILES.intersection(store.names(inside, ".safetensors"))
    adapter = store.read_checked(inside, names, info.checksums)
    if info.format == 1:
        info = info.model_copy(update={"spec": upgrade_export.with_window_lengths(info.spec, adapter)})
    return info, adapter
