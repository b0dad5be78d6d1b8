"""Manifests: the tables that list a corpus' utterances."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raysearch.collector import collector_paused
from raysearch.config.sections import Data
from raysearch.corpus import hub_datasets, vocabulary
from raysearch.corpus.corpus_folders import kaldi_table, split_named_by, tables_in
from raysearch.corpus.in_memory import home_of
from raysearch.corpus.moved_paths import AudioFinder
from raysearch.corpus.problems import Problem, Reading
from raysearch.corpus.segments import stretches, time_columns
from raysearch.corpus.splits import with_splits
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.tables.writing import table_bytes
from raysearch.corpus.utterances import COLUMNS, SPLITS, Utterance, columns_of
from raysearch.corpus.values.bands import attribute_names, column_of, with_cuts
from raysearch.corpus.vocabulary import fold
from raysearch.errors import UserError, some, suggest
from raysearch.features.cache import cache_root
from raysearch.remote import DATASETS, beside, checked, is_address
from raysearch.text import as_key

_ROLES = {*COLUMNS, "line", "start", "end", "duration"}
_HEADERS = {name: others for name, others in vocabulary.HEADERS.items() if name != "prediction"}


def given_columns(columns: Mapping[str, str | None], roles: Collection[str]) -> dict[str, str | None]:
    """By role. `{Emo: label}` means the same as `{label: Emo}`."""
    flipped = {name: as_key(header or "") for name, header in columns.items() if name not in roles}
    pairs = ((flipped[name], name) if flipped.get(name) in roles else (name, own) for name, own in columns.items())
    return {as_key(name): header for name, header in pairs}


def _table(path: str | Path, data: Data) -> Table:
    required = ["audio", "label", *({"gender"} & set(data.group))]
    if Path(path).name != "wav.scp":
        return read_table(path, required, _HEADERS, vocabulary.LAST_RESORTS, given_columns(data.columns, _ROLES))
    return kaldi_table(Path(path))


@collector_paused()
def read_manifest(path: str | Path, data: Data | None = None, reading: Reading | None = None) -> list[Utterance]:
    """Of a table, or of a folder or a dataset of the hub that holds some."""
    data, reading = data or Data(), reading or Reading()
    if str(path).startswith(DATASETS):
        path = hub_datasets.downloaded(str(path))
    if is_address(path):
        return _utterances(_table(path, data), str(path), data, reading)
    path, found = Path(path).expanduser().absolute(), []
    for file in tables_in(path) if path.is_dir() else [path]:
        table = _table(file, data)
        is_a_part = path.is_dir() or re.fullmatch(r"\w+-\d+-of-\d+.*\.parquet", file.name)
        if is_a_part and "split" not in table.columns:
            table.columns["split"] = [split_named_by(file, path if path.is_dir() else path.parent)] * len(table)
            table.headers["split"] = "the file's name"
        found += _utterances(table, None, data, reading)
    return found


def _utterances(table: Table, address: str | None, data: Data, reading: Reading) -> list[Utterance]:
    table.require_filled("audio", "label")
    table.require_unique("id")
    if any(table.column("split")):
        table.require_filled("split")
    files, times = [name.replace("\\", "/") for name in table.columns["audio"]], time_columns(table)
    columns = {name: vocabulary.tidy(table, name) for name in ("label", "gender", "language", "speaker", "split")}
    unpacked = str(cache_root())
    names = [Path(file).name if file.startswith(f"{unpacked}/embedded") else file for file in files]
    columns["id"] = [given or name for given, name in zip(table.column("id"), names, strict=True)]
    finder = AudioFinder(home_of(table.path), data.root)
    columns["audio"] = [
        checked(file) if "://" in file else beside(address, file) if address else finder.find(file) for file in files
    ]
    columns["transcript"] = [" ".join(text.split()) for text in table.column("transcript")]
    extra = {name: vocabulary.tidy(table, name) for name in table.columns if name not in COLUMNS}
    wanted = (*COLUMNS, "line", *map(column_of, (*data.group, *data.stratum)))
    used = {name: table.headers[name] for name in wanted if name in table.headers}
    used |= {role: table.headers[column] for role, (column, _) in times.items()}
    used |= (
        {data.folds: table.headers[data.folds]} if isinstance(data.folds, str) and data.folds in table.headers else {}
    )
    reading.columns[str(table.path)] = used
    reading.unused[str(table.path)] = [own for own in dict.fromkeys(table.headers.values()) if own not in used.values()]
    reading.fallbacks += finder.fallbacks()
    rows = zip(zip(*(columns[name] for name in COLUMNS), strict=True), stretches(table, times), strict=True)
    return [
        Utterance(*values, attributes={name: own[row] for name, own in extra.items()}, start=start, end=end)  # type: ignore[misc]
        for row, (values, (start, end)) in enumerate(rows)
    ]


def require_columns(utterances: Sequence[Utterance], data: Data) -> None:
    columns = {*COLUMNS, *(name for utterance in utterances for name in utterance.attributes)}
    folds = [data.folds] if isinstance(data.folds, str) else []
    for key, names in (("data.group", data.group), ("data.stratum", data.stratum), ("data.folds", folds)):
        for name in {column_of(name) for name in set(names) - columns} - columns:
            raise UserError(f"{key} is {name!r}, but the manifest has no such column. {suggest(name, columns)}")


def with_bands(data: Data, stored: Data | None = None) -> Data:
    """With cuts in the name of each numeric group or stratum. A run's `stored` names keep the cuts that they have."""
    names = {key: attribute_names(getattr(data, key)) for key in ("group", "stratum")}
    if stored:
        known = {column_of(name): name for name in (*stored.group, *stored.stratum)}
        names = {key: [known.get(name, name) for name in own] for key, own in names.items()}
    elif data.manifest and {*data.group, *data.stratum} - set(COLUMNS):
        listed = [row for path in dict.fromkeys(data.manifest) for row in read_manifest(path, data)]
        names = {key: [attribute_of(listed, name) for name in own] for key, own in names.items()}
    return data.model_copy(update=names)


def attribute_of(utterances: Sequence[Utterance], name: str) -> str:
    """The name, with cuts if its column is numeric. `Utterance.value` and `Utterance.key` then give bands."""
    (name,) = attribute_names([name])
    if name in COLUMNS:
        return name
    return with_cuts(name, [u.value(column_of(name)) for u in utterances], [u.speaker for u in utterances])


def read_corpus(data: Data, reading: Reading | None = None) -> list[Utterance]:
    """All of a spec's manifests as one: labels mapped and restricted, ids unique, every row in a split."""
    if not data.manifest:
        raise UserError("The spec names no data. Add --set data.manifest=PATH, or `manifest:` under `data:`.")
    reading = reading or Reading()
    utterances = [row for path in dict.fromkeys(data.manifest) for row in read_manifest(path, data, reading)]
    require_columns(utterances, data)
    given = [utterance.split for utterance in utterances]
    drawn = Counter(u.split for u, was in zip(with_splits(utterances, data), given, strict=True) if u.split != was)
    if drawn:
        counts = ", ".join(f"{drawn[split]} for {split}" for split in SPLITS if drawn[split])
        cause = "A language has no dev split" if all(given) else "A manifest has no splits"
        message = f"{cause}, so utterances were drawn by data.split_seed: {counts}."
        reading.fallbacks.append(Problem("drawn_splits", message))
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
