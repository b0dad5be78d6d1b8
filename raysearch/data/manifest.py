"""Manifests: the tables that list a corpus' utterances."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raysearch.collector import collector_paused
from raysearch.config.sections import Data
from raysearch.data import vocabulary
from raysearch.data.splits import with_splits
from raysearch.data.table_reading import read_table
from raysearch.data.table_writing import table_bytes
from raysearch.data.utterances import COLUMNS, Utterance, columns_of
from raysearch.data.vocabulary import fold
from raysearch.errors import UserError, some, suggest
from raysearch.remote import beside, checked, is_address

_DRIVE = re.compile(r"[A-Za-z]:/|//")


@collector_paused()
def read_manifest(path: str | Path) -> list[Utterance]:
    headers = {name: others for name, others in vocabulary.HEADERS.items() if name != "prediction"}
    table = read_table(path, ("audio", "label", "gender"), headers)
    table.require_filled("audio", "label")
    table.require_unique("id")
    if any(table.column("split")):
        table.require_filled("split")
    folder, remote = str(table.path.parent.resolve()), is_address(path)
    files = [name.replace("\\", "/") for name in table.columns["audio"]]
    columns = {name: vocabulary.tidy(table, name) for name in ("label", "gender", "language", "speaker", "split")}
    columns["id"] = [given or file for given, file in zip(table.column("id"), files, strict=True)]
    columns["audio"] = [
        checked(file) if "://" in file else beside(str(path), file) if remote else _absolute(file, folder)
        for file in files
    ]
    columns["transcript"] = [" ".join(text.split()) for text in table.column("transcript")]
    extra = {name: vocabulary.tidy(table, name) for name in table.columns if name not in COLUMNS}
    return [
        Utterance(*values, attributes={name: column[row] for name, column in extra.items()})  # type: ignore[misc]
        for row, values in enumerate(zip(*(columns[name] for name in COLUMNS), strict=True))
    ]


def _absolute(file: str, folder: str) -> str:
    if _DRIVE.match(file) and os.name != "nt":
        # A path from a Windows machine: the corpus was copied here, so look for its tail beside the manifest.
        parts = file.split("/")
        tails = (Path(folder, *parts[start:]) for start in range(1, len(parts)))
        return next((str(tail) for tail in tails if tail.is_file()), file)
    if file.startswith("~/"):
        return str(Path(file).expanduser())
    return os.path.normpath(file if file.startswith("/") else f"{folder}/{file}")


def require_columns(utterances: Sequence[Utterance], data: Data) -> None:
    columns = {*COLUMNS, *(name for utterance in utterances for name in utterance.attributes)}
    folds = [data.folds] if isinstance(data.folds, str) else []
    for key, names in (("data.group", data.group), ("data.stratum", data.stratum), ("data.folds", folds)):
        for name in set(names) - columns:
            raise UserError(f"{key} is {name!r}, but the manifest has no such column. {suggest(name, columns)}")


def read_corpus(data: Data) -> list[Utterance]:
    """All of a spec's manifests as one: labels mapped and restricted, ids unique, every row in a split."""
    if not data.manifest:
        raise UserError("The spec names no data. Add --set data.manifest=PATH, or `manifest:` under `data:`.")
    utterances = [
        utterance for path in dict.fromkeys(data.manifest) for utterance in with_splits(read_manifest(path), data)
    ]
    require_columns(utterances, data)
    seen: Counter[str] = Counter()
    for utterance in utterances:
        utterance.label = data.label_map.get(utterance.label, utterance.label)
        seen[utterance.id] += 1
        if seen[utterance.id] > 1:
            utterance.id += f"#{seen[utterance.id]}"
    if data.train_group is not None:
        groups = {fold(utterance.key(data.group)) for utterance in utterances if utterance.split == "train"} - {""}
        if data.train_group not in groups:
            raise UserError(
                f"data.train_group: no training utterance is {data.train_group!r}. {suggest(data.train_group, groups)}"
            )
        utterances = [u for u in utterances if u.split != "train" or fold(u.key(data.group)) == data.train_group]
    if data.labels is None:
        return utterances
    found = {utterance.label for utterance in utterances}
    if absent := [label for label in data.labels if label not in found]:
        raise UserError(f"data.labels has {some(absent)}, but no utterance does. {suggest(absent[0], found)}")
    return [utterance for utterance in utterances if utterance.label in data.labels]


def fingerprint(utterances: Sequence[Utterance]) -> str:
    """Of what the manifests say, wherever they lie."""
    columns = {name: values for name, values in columns_of(utterances).items() if name != "audio"}
    return hashlib.blake2b(json.dumps(columns, sort_keys=True).encode(), digest_size=16).hexdigest()


def write_manifest(utterances: Sequence[Utterance], path: Path, overwrite: bool = False) -> None:
    """With paths relative to the manifest. A file that differs may hold someone's edits, and is kept."""
    folder = path.parent.resolve()
    content = table_bytes(columns_of([replace(u, audio=os.path.relpath(u.audio, folder)) for u in utterances]), path)
    if path.is_file() and not overwrite and path.read_bytes() != content:
        raise UserError(f"{path} exists and has other content. Choose another --out, or add --overwrite.")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
