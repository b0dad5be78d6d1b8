"""Folders that stand for a manifest: a dataset's files for its splits, or a data folder of Kaldi."""

import re
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.tables.reading import Table
from raysearch.corpus.tables.stated_splits import splits_in
from raysearch.errors import UserError, some
from raysearch.text import read_text

_SUFFIXES = ("*.csv", "*.tsv", "*.jsonl", "*.json", "*.xlsx", "*.jsonl.gz", "*.json.gz", "*.csv.gz")
_WHOLE = (("wav.scp",), ("*/wav.scp",), ("metadata.*",), ("*/metadata.*", "*/*/metadata.*"))
_SHARD = re.compile(r"[-_.]?\d+(-of-\d+)?(?=(\.jsonl?)?$)")
_OF_THE_HUB = re.compile(r"dataset_(infos?|dict)\.json")
_KALDI_COLUMNS = {"utt2spk": "speaker", "utt2emo": "label", "utt2emotion": "label", "utt2label": "label"}
_KALDI_COLUMNS |= {"utt2lang": "language", "utt2gender": "gender", "text": "transcript"}


def _tables(folder: Path, *patterns: str) -> list[Path]:
    found = {path for pattern in patterns for path in folder.glob(pattern) if not path.is_dir()}
    return sorted(path for path in found if not any(part[0] in ".~" for part in path.relative_to(folder).parts))


def _by_split(folder: Path, tables: list[Path]) -> list[Path]:
    """Those whose names say a split. Beside `train.csv`, `train_old.csv` is not one of them."""
    splits: dict[str, list[Path]] = {}
    for path in tables:
        if len(named := splits_in(str(path.relative_to(folder)))) == 1:
            splits.setdefault(named.pop(), []).append(path)
    found = []
    for own in splits.values():
        own = [path for path in own if vocabulary.known_split(path.name.partition(".")[0])] or own
        if len({_SHARD.sub("", str(path.with_suffix(""))) + path.suffix for path in own}) > 1:
            raise UserError(f"{folder} has several tables for one split: {some(own)}. Name the files that you want.")
        found += own
    return sorted(found)


def tables_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The tables that make up the folder's dataset, and the other tables in it."""
    if (folder / "db.yaml").is_file():
        raise UserError(
            f"{folder} is a database of audformat, whose tables must be joined. Write one manifest with "
            "audformat.Database.load(FOLDER).get('emotion', ['speaker', 'gender']).to_csv(FILE), or name one table."
        )
    top = _tables(folder, *_SUFFIXES)
    whole = next(filter(None, (_tables(folder, *own) for own in _WHOLE)), [])
    beside = [path for path in _tables(folder, *(f"*/{own}" for own in _SUFFIXES[:3])) if splits_in(path.parent.name)]
    found = whole or _tables(folder, "**/*.parquet") or _by_split(folder, top) or (top if len(top) == 1 else [])
    if not (found := found or _by_split(folder, beside)):
        raise UserError(
            f"{folder} is a folder with no manifest in it: no metadata.csv, Parquet files, wav.scp, or tables named "
            "train, dev and test. Name the manifest's file, or see `raysearch import`."
        )
    parts = {
        path.parent.parent if splits_in(path.parent.name) and path.parent != folder else path.parent for path in found
    }
    if len(parts) > 1 and not whole:
        raise UserError(f"{folder} holds several datasets: {some(sorted(parts))}. Name those that you want.")
    others = [*top, *beside, *_tables(folder, "**/*.parquet", *(pattern for own in _WHOLE for pattern in own))]
    return found, sorted(path for path in set(others) - set(found) if not _OF_THE_HUB.fullmatch(path.name))


def _pairs(path: Path) -> dict[str, str]:
    lines = (line.split(maxsplit=1) for line in read_text(path).splitlines()) if path.is_file() else ()
    return {words[0]: "".join(words[1:]).strip() for words in lines if words}


def kaldi_table(scp: Path) -> Table:
    files, segments = _pairs(scp), _pairs(scp.with_name("segments"))
    if piped := [key for key, file in files.items() if file.endswith("|")]:
        raise UserError(f"{scp} gives {piped[0]} as a command, which raysearch does not run. List audio files.")
    places = {key: place.split() for key, place in segments.items()} or {key: [key, "", ""] for key in files}
    if odd := [key for key, place in places.items() if len(place) != 3 or place[0] not in files]:
        raise UserError(f"{scp.with_name('segments')}: {odd[0]} needs a recording of wav.scp, a start and an end.")
    recordings, starts, ends = zip(*places.values(), strict=True) if places else ((), (), ())
    columns = {"id": list(places), "audio": [files[name] for name in recordings], "start": list(starts)}
    columns["end"], headers = ["" if end == "-1" else end for end in ends], {"audio": "wav.scp"}
    for file, name in _KALDI_COLUMNS.items():
        if values := _pairs(scp.with_name(file)):
            columns[name], headers[name] = [values.get(key, "") for key in places], file
    if (genders := _pairs(scp.with_name("spk2gender"))) and "speaker" in columns:
        columns["gender"], headers["gender"] = [genders.get(name, "") for name in columns["speaker"]], "spk2gender"
    if sides := _pairs(scp.with_name("reco2file_and_channel")):
        columns["channel"] = [sides.get(name, "").rpartition(" ")[2] for name in recordings]
    if "label" not in columns or not places:
        raise UserError(f"{scp.parent} has no labelled utterances. Put an id and a label on each line of utt2emo.")
    return Table(scp, columns, list(range(1, len(places) + 1)), {name: name for name in columns} | headers)
