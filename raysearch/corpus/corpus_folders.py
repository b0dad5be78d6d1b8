"""Folders that stand for a manifest: a dataset's files for its splits, or a data folder of Kaldi."""

import re
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.tables.reading import Table
from raysearch.errors import UserError, some
from raysearch.text import read_text

_KALDI_COLUMNS = {"utt2spk": "speaker", "utt2emo": "label", "utt2emotion": "label", "utt2label": "label"}
_KALDI_COLUMNS |= {"utt2lang": "language", "utt2gender": "gender", "text": "transcript"}


def split_named_by(path: Path, folder: Path) -> str:
    """By a word in the file's name, or in that of a folder above it; empty if there is none."""
    words = re.split(r"[^a-z]+", str(path.relative_to(folder)).lower())
    return next(filter(None, map(vocabulary.known_split, reversed(words))), "")


def tables_in(folder: Path) -> list[Path]:
    def named(*patterns: str) -> list[Path]:
        found = (path for pattern in patterns for path in folder.glob(pattern))
        return sorted(path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts))

    whole = named("wav.scp") or named("*/wav.scp") or named("metadata.*") or named("*/metadata.*", "*/*/metadata.*")
    by_split = [path for path in named("*.json", "*.jsonl", "*.tsv", "*.csv") if vocabulary.known_split(path.stem)]
    found = whole or named("**/*.parquet") or by_split
    if not found:
        raise UserError(
            f"{folder} is a folder with no manifest in it: no metadata.csv, Parquet files, wav.scp, or tables named "
            "train, dev and test. Name the manifest's file, or see `raysearch import`."
        )
    parts = {path.parent.parent if vocabulary.known_split(path.parent.name) else path.parent for path in found}
    if len(parts) > 1 and not whole:
        raise UserError(f"{folder} holds several datasets: {some(sorted(parts))}. Name those that you want.")
    return found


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
    if "label" not in columns or not places:
        raise UserError(f"{scp.parent} has no labelled utterances. Put an id and a label on each line of utt2emo.")
    return Table(scp, columns, list(range(1, len(places) + 1)), {name: name for name in columns} | headers)
