"""Folders that are given in place of a manifest: a dataset with a file for each split, or a Kaldi data folder."""

import re
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.tables.reading import Table
from raysearch.corpus.tables.stated_splits import splits_in
from raysearch.errors import UserError, some
from raysearch.text import read_text

_SUFFIXES = ("*.csv", "*.tsv", "*.jsonl", "*.json", "*.xlsx", "*.jsonl.gz", "*.json.gz", "*.csv.gz")
# Layouts that are known by their file names. The first one that matches anything is the dataset.
_KNOWN_LAYOUTS = (("wav.scp",), ("*/wav.scp",), ("metadata.*",), ("*/metadata.*", "*/*/metadata.*"))
_SHARD = re.compile(r"[-_.]?\d+(-of-\d+)?(?=(\.jsonl?)?$)")
_HUB_METADATA = re.compile(r"dataset_(infos?|dict)\.json")
_KALDI_COLUMNS = {
    "utt2spk": "speaker",
    "utt2emo": "label",
    "utt2emotion": "label",
    "utt2label": "label",
    "utt2lang": "language",
    "utt2gender": "gender",
    "text": "transcript",
}


def _tables(folder: Path, *patterns: str) -> list[Path]:
    """Return the files that match any pattern, except hidden and temporary ones."""
    files = {path for pattern in patterns for path in folder.glob(pattern) if not path.is_dir()}
    return sorted(path for path in files if not any(part[0] in ".~" for part in path.relative_to(folder).parts))


def _by_split(folder: Path, tables: list[Path]) -> list[Path]:
    """Return the tables that are named for one split. Beside `train.csv`, `train_old.csv` is left out."""
    by_split: dict[str, list[Path]] = {}
    for path in tables:
        splits = splits_in(str(path.relative_to(folder)))
        if len(splits) == 1:
            by_split.setdefault(splits.pop(), []).append(path)
    chosen = []
    for candidates in by_split.values():
        exactly_named = [path for path in candidates if vocabulary.known_split(path.name.partition(".")[0])]
        paths = exactly_named or candidates
        without_shard_numbers = {_SHARD.sub("", str(path.with_suffix(""))) + path.suffix for path in paths}
        if len(without_shard_numbers) > 1:
            raise UserError(f"{folder} has several tables for one split: {some(paths)}. Name the files that you want.")
        chosen += paths
    return sorted(chosen)


def _in_a_known_layout(folder: Path) -> list[Path]:
    for patterns in _KNOWN_LAYOUTS:
        if tables := _tables(folder, *patterns):
            return tables
    return []


def _dataset_folder(table: Path, folder: Path) -> Path:
    """Return the folder of the table's dataset, which is one level up if the table is in a folder for its split."""
    if splits_in(table.parent.name) and table.parent != folder:
        return table.parent.parent
    return table.parent


def tables_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the tables that make up the folder's dataset, and the other tables in it.

    Raises `UserError` if the folder holds no dataset, or several.
    """
    if (folder / "db.yaml").is_file():
        raise UserError(
            f"{folder} is a database of audformat, whose tables must be joined. Write one manifest with "
            "audformat.Database.load(FOLDER).get('emotion', ['speaker', 'gender']).to_csv(FILE), or name one table."
        )
    top_level = _tables(folder, *_SUFFIXES)
    in_known_layout = _in_a_known_layout(folder)
    one_level_down = _tables(folder, *(f"*/{pattern}" for pattern in _SUFFIXES[:3]))
    in_split_folders = [path for path in one_level_down if splits_in(path.parent.name)]

    chosen = in_known_layout or _tables(folder, "**/*.parquet") or _by_split(folder, top_level)
    if not chosen and len(top_level) == 1:
        chosen = top_level
    if not chosen:
        chosen = _by_split(folder, in_split_folders)
    if not chosen:
        raise UserError(
            f"{folder} is a folder with no manifest in it: no metadata.csv, Parquet files, wav.scp, or tables named "
            "train, dev and test. Name the manifest's file, or see `raysearch import`."
        )
    datasets = {_dataset_folder(path, folder) for path in chosen}
    if len(datasets) > 1 and not in_known_layout:
        raise UserError(f"{folder} holds several datasets: {some(sorted(datasets))}. Name those that you want.")

    layout_patterns = [pattern for patterns in _KNOWN_LAYOUTS for pattern in patterns]
    all_tables = {*top_level, *in_split_folders, *_tables(folder, "**/*.parquet", *layout_patterns)}
    others = sorted(path for path in all_tables - set(chosen) if not _HUB_METADATA.fullmatch(path.name))
    return chosen, others


def _pairs(path: Path) -> dict[str, str]:
    """Read a Kaldi file, in which each line has a key and then a value. A missing file counts as empty."""
    if not path.is_file():
        return {}
    lines = (line.split(maxsplit=1) for line in read_text(path).splitlines())
    return {words[0]: "".join(words[1:]).strip() for words in lines if words}


def kaldi_table(scp: Path) -> Table:
    """Join a `wav.scp` and the Kaldi files beside it into one table."""
    files = _pairs(scp)
    segment_lines = _pairs(scp.with_name("segments"))
    if piped := [key for key, file in files.items() if file.endswith("|")]:
        raise UserError(f"{scp} gives {piped[0]} as a command, which raysearch does not run. List audio files.")
    # By utterance: its recording, its start and its end.
    if segment_lines:
        segments = {key: line.split() for key, line in segment_lines.items()}
    else:
        segments = {key: [key, "", ""] for key in files}
    if malformed := [key for key, fields in segments.items() if len(fields) != 3 or fields[0] not in files]:
        raise UserError(
            f"{scp.with_name('segments')}: {malformed[0]} needs a recording of wav.scp, a start and an end."
        )

    recordings = [recording for recording, _, _ in segments.values()]
    columns = {
        "id": list(segments),
        "audio": [files[recording] for recording in recordings],
        "start": [start for _, start, _ in segments.values()],
        "end": ["" if end == "-1" else end for _, _, end in segments.values()],
    }
    headers = {"audio": "wav.scp"}
    for file, name in _KALDI_COLUMNS.items():
        if values := _pairs(scp.with_name(file)):
            columns[name] = [values.get(key, "") for key in segments]
            headers[name] = file
    genders = _pairs(scp.with_name("spk2gender"))
    if genders and "speaker" in columns:
        columns["gender"] = [genders.get(speaker, "") for speaker in columns["speaker"]]
        headers["gender"] = "spk2gender"
    if channels := _pairs(scp.with_name("reco2file_and_channel")):
        columns["channel"] = [channels.get(recording, "").rpartition(" ")[2] for recording in recordings]
    if "label" not in columns or not segments:
        raise UserError(f"{scp.parent} has no labelled utterances. Put an id and a label on each line of utt2emo.")
    return Table(scp, columns, list(range(1, len(segments) + 1)), {name: name for name in columns} | headers)
