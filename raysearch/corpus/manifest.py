"""Reading and writing manifests, which are the tables that list a corpus' utterances."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from raysearch.atomic_files import replace_whole
from raysearch.config.sections import Data
from raysearch.corpus import hub_datasets, plausibility, unused, vocabulary
from raysearch.corpus.in_memory import home_of
from raysearch.corpus.kept_tables import present_place
from raysearch.corpus.moved_paths import AudioFinder, in_any_case
from raysearch.corpus.problems import Problem, Reading
from raysearch.corpus.splits import with_splits
from raysearch.corpus.tables.channels import channels
from raysearch.corpus.tables.folders import kaldi_table, tables_in
from raysearch.corpus.tables.reading import Table, read_tables
from raysearch.corpus.tables.segments import segments, time_columns
from raysearch.corpus.tables.stated_splits import state_splits
from raysearch.corpus.tables.writing import table_bytes
from raysearch.corpus.utterances import COLUMNS, SPLITS, Utterance, columns_of
from raysearch.corpus.values.bands import attribute_names, column_of, with_cuts
from raysearch.corpus.values.spellings import Renaming, fold, one_spelling
from raysearch.errors import UserError, some, suggest
from raysearch.features.cache import cache_root
from raysearch.gc_control import gc_paused
from raysearch.remote import DATASETS, beside, checked, is_address
from raysearch.text import as_key

_ROLES = {*COLUMNS, "line", "start", "end", "duration", "channel"}
_HEADERS = {name: others for name, others in vocabulary.HEADERS.items() if name != "prediction"}


class _ManifestTable(NamedTuple):
    table: Table
    dataset_folder: Path | None = None  # if the table is one part of a dataset
    address: str | None = None  # if the table is remote


def given_columns(columns: Mapping[str, str | None], roles: Collection[str]) -> dict[str, str | None]:
    """Return the user's header for each role. `{Emo: label}` means the same as `{label: Emo}`."""
    headers: dict[str, str | None] = {}
    for key, value in columns.items():
        if key not in roles and as_key(value or "") in roles:
            headers[as_key(value or "")] = key
        else:
            headers[as_key(key)] = value
    return headers


def _tables_of_file(path: str | Path, data: Data) -> list[Table]:
    """Read a file's table, or those of its sheets. Raises `UserError` if sheets seem to be versions of one table."""
    if Path(path).name == "wav.scp":
        return [kaldi_table(Path(path))]
    required = ["audio", "label"]
    if "gender" in data.group:
        required.append("gender")
    tables = read_tables(path, required, _HEADERS, vocabulary.LAST_RESORTS, given_columns(data.columns, _ROLES))
    sheet_of: dict[object, str] = {}
    for table in tables if len(tables) > 1 else ():
        for row, clip in enumerate(zip(table.columns["audio"], segments(table, time_columns(table)), strict=True)):
            if sheet_of.setdefault(clip, table.sheet) != table.sheet:
                raise table.error(
                    row, f"{clip[0]} is on the sheet {sheet_of[clip]} too. Save the sheets you mean by themselves."
                )
    return tables


def read_manifest(path: str | Path, data: Data | None = None, reading: Reading | None = None) -> list[Utterance]:
    """Read the utterances of one table, or of the tables in a folder or in a dataset of the hub."""
    return read_manifests([path], data or Data(), reading or Reading())


@gc_paused()
def read_manifests(paths: Sequence[str | Path], data: Data, reading: Reading) -> list[Utterance]:
    """Read several manifests, with one spelling for each value across all of them.

    An utterance has a split only if its manifest states one. How the tables were understood is added to `reading`.
    """
    sources = [source for path in dict.fromkeys(paths) for source in _tables(path, data, reading)]
    tables = [source.table for source in sources]
    state_splits(tables, [source.dataset_folder for source in sources], "split" in data.columns)
    for table in tables:
        table.require_filled("audio", "label")
        if any(table.column("split")):
            table.require_filled("split")
        table.require_unique("id")
        plausibility.require_filled_down(table)
        if not data.labels and not data.label_map:
            plausibility.require_classes(
                table.columns["label"], table.headers["label"], "--set 'data.columns.label={}'"
            )
    for table in {table.path: table for table in tables}.values():  # one of each workbook
        reading.fallbacks += unused.unused_sheets(table)

    renaming = Renaming(data.group_map, [column_of(name) for name in (*data.group, *data.stratum)], "data.group_map")
    names = {name for table in tables for name in table.columns}.union(COLUMNS) - {"id", "audio", "transcript"}
    tidied = {name: vocabulary.tidy_together(tables, name, renaming) for name in sorted(names)}
    reading.fallbacks += [Problem("idle_key", text, [key]) for key, text in renaming.idle().items()]

    utterances = []
    for index, source in enumerate(sources):
        columns = {name: by_table[index] for name, by_table in tidied.items()}
        utterances += _utterances(source.table, columns, source.address, data, reading)
    return utterances


def _tables(path: str | Path, data: Data, reading: Reading) -> list[_ManifestTable]:
    """Read the tables that one entry of `data.manifest` stands for."""
    if str(path).startswith(DATASETS):
        path = hub_datasets.downloaded(str(path))
    if is_address(path):
        return [_ManifestTable(table, address=str(path)) for table in _tables_of_file(path, data)]
    path = present_place(Path(path).expanduser().absolute())
    if not os.path.lexists(path) and not path.suffix:
        raise UserError(f"{path} does not exist. For a dataset on the hub, write {DATASETS}OWNER/NAME.")
    if not path.is_dir():
        is_shard = re.fullmatch(r"\w+-\d+-of-\d+.*\.parquet", path.name)
        return [_ManifestTable(table, path.parent if is_shard else None) for table in _tables_of_file(path, data)]
    files, others = tables_in(path)
    if others:
        reading.fallbacks.append(unused.unused_files(path, others, "are tables, and are read only if you name each"))
    return [_ManifestTable(table, path) for file in files for table in _tables_of_file(file, data)]


def _local_audio(finder: AudioFinder, file: str, extensions: tuple[str, ...]) -> str:
    """Find a local clip, which toolkits may list without its extension. If two extensions fit, neither is taken."""
    listed = finder.find(file)
    if file.lower().endswith(extensions) or os.path.lexists(listed):
        return listed
    candidates = [finder.find(file + extension) for extension in extensions]
    existing = [path for path in candidates if os.path.lexists(path) or in_any_case(Path(path))]
    return existing[0] if len(existing) == 1 else listed


def _audio_paths(files: Sequence[str], finder: AudioFinder, address: str | None) -> list[str]:
    """Resolve the listed files. `address` is that of the manifest, if it is remote."""
    from raysearch.features.audio import EXTENSIONS  # the GPU checks import this module on machines without PyAV

    paths = []
    for file in files:
        if "://" in file:
            paths.append(checked(file))
        elif address:
            paths.append(beside(address, file))
        else:
            paths.append(_local_audio(finder, file, EXTENSIONS))
    return paths


def _has_channels(paths: Sequence[str]) -> bool:
    """Return whether any of a sample of the recordings has several channels."""
    from raysearch.features.audio import channel_count

    return any(channel_count(path) > 1 for path in paths[:: max(len(paths) // 20, 1)])


def _used_headers(
    table: Table, times: Mapping[str, tuple[str, int]], channel_column: str | None, data: Data
) -> dict[str, str]:
    """Return the header that was taken for each role."""
    wanted = (*COLUMNS, "line", *map(column_of, (*data.group, *data.stratum)), data.folds)
    used = {name: table.headers[name] for name in wanted if isinstance(name, str) and name in table.headers}
    for role, (column, _) in times.items():
        used[role] = table.headers[column]
    if channel_column:
        used["channel"] = table.headers[channel_column]
    return used


def _utterances(
    table: Table, columns: dict[str, list[str]], address: str | None, data: Data, reading: Reading
) -> list[Utterance]:
    """Make an utterance of each row. `columns` has the tidied columns, which are all but id, audio and transcript."""
    files = [name.replace("\\", "/") for name in table.columns["audio"]]
    times = time_columns(table)
    embedded_folder = f"{cache_root()}/embedded"
    default_ids = [Path(file).name if file.startswith(embedded_folder) else file for file in files]
    finder = AudioFinder(home_of(table.path, files), data.root)
    columns["id"] = [given or default for given, default in zip(table.column("id"), default_ids, strict=True)]
    columns["audio"] = _audio_paths(files, finder, address)
    channel_column, row_channels = channels(table, lambda: _has_channels(columns["audio"]))
    columns["transcript"] = [" ".join(text.split()) for text in table.column("transcript")]
    attribute_columns = {name: columns[name] for name in table.columns if name not in COLUMNS}

    used = _used_headers(table, times, channel_column, data)
    reading.columns[table.name] = used
    reading.unused[table.name] = unused.unused_headers(table, used.values())
    reading.fallbacks += unused.unused_columns(table, used.values())
    reading.fallbacks += finder.fallbacks()

    row_values = zip(*(columns[name] for name in COLUMNS), strict=True)
    rows = zip(row_values, segments(table, times), row_channels, strict=True)
    utterances = []
    for row, (values, (start, end), channel) in enumerate(rows):
        attributes = {name: cells[row] for name, cells in attribute_columns.items()}
        utterances.append(Utterance(*values, attributes=attributes, start=start, end=end, mix=channel))  # type: ignore[misc]
    return utterances


def relabel(utterances: Sequence[Utterance], data: Data, known: Sequence[str] | None = None) -> list[Problem]:
    """Apply `data.label_map` in place, and spell each label as the `known` ones are.

    Returns a problem for each key of the map that matches nothing.
    """
    renaming = Renaming(data.label_map, ["label"], "data.label_map")
    labels = dict.fromkeys(utterance.label for utterance in utterances)
    renamed = {label: renaming.of("label", label) or label for label in labels}
    spellings = one_spelling(renamed.values(), known or data.labels or ())
    for utterance in utterances:
        utterance.label = spellings[renamed[utterance.label]]
    return [Problem("idle_key", text, [key]) for key, text in renaming.idle().items()]


def require_columns(utterances: Sequence[Utterance], data: Data) -> None:
    """Raise a `UserError` if `data.group`, `data.stratum` or `data.folds` names a column that the manifest lacks."""
    columns = {*COLUMNS, *(name for utterance in utterances for name in utterance.attributes)}
    folds = [data.folds] if isinstance(data.folds, str) else []
    for key, names in (("data.group", data.group), ("data.stratum", data.stratum), ("data.folds", folds)):
        for name in {column_of(name) for name in set(names) - columns} - columns:
            raise UserError(f"{key} is {name!r}, but the manifest has no such column. {suggest(name, columns)}")


def with_bands(data: Data, stored: Data | None = None) -> Data:
    """Return `data` with the cuts written into the name of each numeric group or stratum, as in `age:30,50`.

    If a run's `stored` settings are given, their cuts are used. Otherwise the cuts are chosen from the manifests.
    """
    names = {key: attribute_names(getattr(data, key)) for key in ("group", "stratum")}
    if stored:
        known = {column_of(name): name for name in (*stored.group, *stored.stratum)}
        names = {key: [known.get(name, name) for name in given] for key, given in names.items()}
    elif data.manifest and {*data.group, *data.stratum} - set(COLUMNS):
        listed = read_manifests(data.manifest, data, Reading())
        names = {key: [attribute_of(listed, name) for name in given] for key, given in names.items()}
    return data.model_copy(update=names)


def attribute_of(utterances: Sequence[Utterance], name: str) -> str:
    """Return the name, with cuts if its column is numeric. `Utterance.value` and `Utterance.key` then give bands."""
    (name,) = attribute_names([name])
    if name in COLUMNS:
        return name
    values = [utterance.value(column_of(name)) for utterance in utterances]
    speakers = [utterance.speaker for utterance in utterances]
    return with_cuts(name, values, speakers)


def read_corpus(data: Data, reading: Reading | None = None) -> list[Utterance]:
    """Read all of a spec's manifests as one corpus, in which every utterance has a split and a unique id.

    `data.label_map`, `data.train_group` and `data.labels` are applied. The audio is not opened. Notes for the user are
    added to `reading`. Raises `UserError` if a manifest cannot be read or does not fit the settings.
    """
    if not data.manifest:
        raise UserError("The spec names no data. Add --set data.manifest=PATH, or `manifest:` under `data:`.")
    reading = reading or Reading()
    utterances = read_manifests(data.manifest, data, reading)
    require_columns(utterances, data)
    _draw_missing_splits(utterances, data, reading)
    reading.fallbacks += relabel(utterances, data)
    _make_ids_unique(utterances)
    if data.train_group is not None:
        utterances = _with_one_training_group(utterances, data.train_group, data.group)
    if data.labels is not None:
        utterances = _with_labels(utterances, data.labels, reading)
    return utterances


def _draw_missing_splits(utterances: list[Utterance], data: Data, reading: Reading) -> None:
    stated = [utterance.split for utterance in utterances]
    pairs = zip(with_splits(utterances, data), stated, strict=True)
    drawn = Counter(utterance.split for utterance, stated_split in pairs if utterance.split != stated_split)
    if drawn:
        counts = ", ".join(f"{drawn[split]} for {split}" for split in SPLITS if drawn[split])
        cause = "A language has no dev split" if all(stated) else "A manifest has no splits"
        message = f"{cause}, so utterances were drawn by data.split_seed: {counts}."
        reading.fallbacks.append(Problem("drawn_splits", message))


def _make_ids_unique(utterances: Sequence[Utterance]) -> None:
    seen: Counter[str] = Counter()
    for utterance in utterances:
        seen[utterance.id] += 1
        if seen[utterance.id] > 1:
            utterance.id += f"#{seen[utterance.id]}"


def _with_one_training_group(utterances: list[Utterance], group: str, columns: Sequence[str]) -> list[Utterance]:
    """Drop the training utterances of every other group."""
    groups = {fold(utterance.key(columns)) for utterance in utterances if utterance.split == "train"} - {""}
    if group not in groups:
        raise UserError(f"data.train_group: no training utterance is {group!r}. {suggest(group, groups)}")
    return [
        utterance for utterance in utterances if utterance.split != "train" or fold(utterance.key(columns)) == group
    ]


def _with_labels(utterances: list[Utterance], labels: Sequence[str], reading: Reading) -> list[Utterance]:
    """Drop the utterances that have any other label."""
    present = {utterance.label for utterance in utterances}
    if absent := [label for label in labels if label not in present]:
        raise UserError(f"data.labels has {some(absent)}, but no utterance does. {suggest(absent[0], present)}")
    if others := Counter(utterance.label for utterance in utterances if utterance.label not in labels):
        counts = some([f"{label} ({count})" for label, count in others.most_common()], 10)
        message = f"data.labels leaves out {others.total()} utterances: {counts}."
        reading.fallbacks.append(Problem("other_labels", message, list(others)))
    return [utterance for utterance in utterances if utterance.label in labels]


def fingerprint(utterances: Sequence[Utterance]) -> str:
    """Return a hash of what the manifests say. It leaves out the audio paths, so that a corpus can be moved."""
    columns = {name: values for name, values in columns_of(utterances).items() if name != "audio"}
    return hashlib.blake2b(json.dumps(columns, sort_keys=True).encode(), digest_size=16).hexdigest()


def manifest_columns(utterances: Sequence[Utterance], folder: Path) -> dict[str, list[str]]:
    """Return the columns of a manifest in `folder`, with local audio paths relative to it."""
    columns = columns_of(utterances)
    columns["audio"] = [path if is_address(path) else os.path.relpath(path, folder) for path in columns["audio"]]
    if len(set(columns["id"])) < len(utterances):  # they were not given, and are the names of shared files
        del columns["id"]
    if any(utterance.start or utterance.end for utterance in utterances):
        columns["start"] = [repr(utterance.start) for utterance in utterances]
        columns["end"] = ["" if utterance.end is None else repr(utterance.end) for utterance in utterances]
    if any(utterance.channel is not None for utterance in utterances):
        channels = [utterance.channel for utterance in utterances]
        columns["channel_index"] = ["" if channel is None else str(channel) for channel in channels]
    return columns


def write_manifest(utterances: Sequence[Utterance], path: Path, overwrite: bool = False) -> None:
    """Write a manifest whose audio paths are relative to it.

    An existing file with other content may hold someone's edits, so it raises `UserError` unless `overwrite` is set.
    """
    content = table_bytes(manifest_columns(utterances, path.parent.resolve()), path)
    if path.is_file() and not overwrite and path.read_bytes() != content:
        raise UserError(f"{path} exists and has other content. Choose another --out, or add --overwrite.")
    replace_whole(path, content)
