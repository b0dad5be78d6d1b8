"""Manifests: the tables that list a corpus' utterances."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raysearch.atomic_files import replace_whole
from raysearch.config.sections import Data
from raysearch.corpus import hub_datasets, vocabulary
from raysearch.corpus.in_memory import home_of
from raysearch.corpus.kept_tables import present_place
from raysearch.corpus.moved_paths import AudioFinder
from raysearch.corpus.problems import Problem, Reading
from raysearch.corpus.splits import with_splits
from raysearch.corpus.tables.folders import kaldi_table, tables_in
from raysearch.corpus.tables.reading import Table, read_table
from raysearch.corpus.tables.segments import channels, stretches, time_columns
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


def read_manifest(path: str | Path, data: Data | None = None, reading: Reading | None = None) -> list[Utterance]:
    """Of a table, or of a folder or a dataset of the hub that holds some."""
    return read_manifests([path], data or Data(), reading or Reading())


@gc_paused()
def read_manifests(paths: Sequence[str | Path], data: Data, reading: Reading) -> list[Utterance]:
    """With one spelling for each value in all of them, and the splits that they state."""
    found = [own for path in dict.fromkeys(paths) for own in _tables(path, data, reading)]
    tables = [table for table, _, _ in found]
    state_splits(tables, [folder for _, folder, _ in found], "split" in data.columns)
    for table in tables:
        table.require_filled("audio", "label", *(["split"] if any(table.column("split")) else []))
        table.require_unique("id")
    renaming = Renaming(data.group_map, [column_of(name) for name in (*data.group, *data.stratum)], "data.group_map")
    names = {name for table in tables for name in table.columns}.union(COLUMNS) - {"id", "audio", "transcript"}
    tidied = {name: vocabulary.tidy_together(tables, name, renaming) for name in sorted(names)}
    reading.fallbacks += [Problem("idle_key", text, [key]) for key, text in renaming.idle().items()]
    return [
        utterance
        for at, (table, _, address) in enumerate(found)
        for utterance in _utterances(table, {name: own[at] for name, own in tidied.items()}, address, data, reading)
    ]


def _tables(path: str | Path, data: Data, reading: Reading) -> list[tuple[Table, Path | None, str | None]]:
    """Each with the folder that it is a part of, and its address if it is remote."""
    if str(path).startswith(DATASETS):
        path = hub_datasets.downloaded(str(path))
    if is_address(path):
        return [(_table(path, data), None, str(path))]
    path = present_place(Path(path).expanduser().absolute())
    if not os.path.lexists(path) and not path.suffix:
        raise UserError(f"{path} does not exist. For a dataset on the hub, write {DATASETS}OWNER/NAME.")
    if not path.is_dir():
        is_a_part = re.fullmatch(r"\w+-\d+-of-\d+.*\.parquet", path.name)
        return [(_table(path, data), path.parent if is_a_part else None, None)]
    files, others = tables_in(path)
    if unread := [str(file.relative_to(path)) for file in others]:
        message = f"{path} holds tables that were not read: {some(unread)}. To use one, name each file."
        reading.fallbacks.append(Problem("unread_files", message, unread))
    return [(_table(file, data), path, None) for file in files]


def _found(finder: AudioFinder, file: str, extensions: tuple[str, ...]) -> str:
    """Toolkits list a clip by its name without the extension. Of two such files, neither is taken."""
    listed = finder.find(file)
    if file.lower().endswith(extensions) or os.path.lexists(listed):
        return listed
    found = [own for suffix in extensions if os.path.lexists(own := finder.find(file + suffix))]
    return found[0] if len(found) == 1 else listed


def _utterances(
    table: Table, columns: dict[str, list[str]], address: str | None, data: Data, reading: Reading
) -> list[Utterance]:
    from raysearch.features.audio import EXTENSIONS  # the GPU checks import this module on machines without PyAV

    files, times = [name.replace("\\", "/") for name in table.columns["audio"]], time_columns(table)
    unpacked, (channel, sides) = str(cache_root()), channels(table)
    names = [Path(file).name if file.startswith(f"{unpacked}/embedded") else file for file in files]
    columns["id"] = [given or name for given, name in zip(table.column("id"), names, strict=True)]
    finder = AudioFinder(home_of(table.path, files), data.root)
    columns["audio"] = [
        checked(file) if "://" in file else beside(address, file) if address else _found(finder, file, EXTENSIONS)
        for file in files
    ]
    columns["transcript"] = [" ".join(text.split()) for text in table.column("transcript")]
    extra = {name: columns[name] for name in table.columns if name not in COLUMNS}
    wanted = (*COLUMNS, "line", *map(column_of, (*data.group, *data.stratum)), data.folds)
    used = {name: table.headers[name] for name in wanted if isinstance(name, str) and name in table.headers}
    used |= {role: table.headers[column] for role, (column, _) in times.items()}
    used |= {"channel": table.headers[channel]} if channel else {}
    reading.columns[str(table.path)] = used
    reading.unused[str(table.path)] = [own for own in dict.fromkeys(table.headers.values()) if own not in used.values()]
    reading.fallbacks += finder.fallbacks()
    rows = zip(zip(*(columns[name] for name in COLUMNS), strict=True), stretches(table, times), sides, strict=True)
    return [
        Utterance(*values, attributes={name: own[row] for name, own in extra.items()}, start=start, end=end, mix=side)  # type: ignore[misc]
        for row, (values, (start, end), side) in enumerate(rows)
    ]


def relabel(utterances: Sequence[Utterance], data: Data, known: Sequence[str] | None = None) -> list[Problem]:
    """Apply `data.label_map`, and spell each label as the `known` ones are. Returns its keys that match nothing."""
    renaming = Renaming(data.label_map, ["label"], "data.label_map")
    renamed = {old: renaming.of("label", old) or old for old in dict.fromkeys(u.label for u in utterances)}
    spellings = one_spelling(renamed.values(), known or data.labels or ())
    for utterance in utterances:
        utterance.label = spellings[renamed[utterance.label]]
    return [Problem("idle_key", text, [key]) for key, text in renaming.idle().items()]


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
        listed = read_manifests(data.manifest, data, Reading())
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
    utterances = read_manifests(data.manifest, data, reading)
    require_columns(utterances, data)
    given = [utterance.split for utterance in utterances]
    drawn = Counter(u.split for u, was in zip(with_splits(utterances, data), given, strict=True) if u.split != was)
    if drawn:
        counts = ", ".join(f"{drawn[split]} for {split}" for split in SPLITS if drawn[split])
        cause = "A language has no dev split" if all(given) else "A manifest has no splits"
        message = f"{cause}, so utterances were drawn by data.split_seed: {counts}."
        reading.fallbacks.append(Problem("drawn_splits", message))
    reading.fallbacks += relabel(utterances, data)
    seen: Counter[str] = Counter()
    for utterance in utterances:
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
    if others := Counter(utterance.label for utterance in utterances if utterance.label not in data.labels):
        counts = some([f"{label} ({count})" for label, count in others.most_common()], 10)
        message = f"data.labels leaves out {others.total()} utterances: {counts}."
        reading.fallbacks.append(Problem("other_labels", message, list(others)))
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
    replace_whole(path, content)
