"""MELD, and MELD-ST, its dubbed Japanese and German."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ftfy.fixes import fix_c1_controls

from raysearch.corpus import vocabulary
from raysearch.corpus.importers.source import Source
from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.utterances import SPLITS, Utterance
from raysearch.corpus.vocabulary import emotion
from raysearch.features import audio

_MAIN_CAST = dict.fromkeys(("monica", "rachel", "phoebe"), "female") | dict.fromkeys(
    ("ross", "joey", "chandler"), "male"
)
_MELD_FOLDERS = {
    "train": ("train_splits", "train"),
    "dev": ("dev_splits_complete", "dev_splits", "dev", "valid"),
    "test": ("output_repeated_splits_test", "test_splits", "test"),
}
_DUBS = {"deu": ("de", "german"), "jpn": ("ja", "japanese")}
_SHORT_NAMES = {"dia_id": ("dialogue_id",), "utt_id": ("utterance_id",)}


def _utterance(
    source: Source, row: dict[str, str], name: str, path: Path, language: str, split: str, text: str
) -> Utterance:
    character = fix_c1_controls(row["speaker"])  # older tables hold these where cp1252 has punctuation
    speaker = f"meld-{character}"
    gender = source.gender(speaker, _MAIN_CAST.get(character.lower(), ""))
    line = "-".join(row.get(key, "") for key in ("season", "episode", "dia_id", "utt_id"))
    return Utterance(
        name,
        str(path),
        emotion(row["emotion"]),
        gender,
        language,
        speaker,
        split,
        fix_c1_controls(text),
        {"line": f"meld-{line}"},
    )


def _seconds(time: str) -> float:
    hours, minutes, seconds = time.replace(",", ".").split(":")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds)


def _length(row: dict[str, str]) -> float:
    try:
        return _seconds(row["endtime"]) - _seconds(row["starttime"])
    except (KeyError, ValueError):
        return math.nan


def _best_cut(cuts: list[Path], row: dict[str, str]) -> Path:
    """Some test clips come in two cuts. The right one has the length that the table gives."""
    return min(cuts, key=lambda path: abs((audio.duration(path) or math.inf) - _length(row)))


def _in_one_flat_folder(source: Source, wanted: dict[str, list[tuple[Utterance, dict[str, str]]]]) -> None:
    """Names restart in each split, and unpacking has kept one clip of each. Its length says whose, or nothing does."""
    lost = 0
    for stem, rows in wanted.items():
        clips = [path for path in source.clips.get(stem, []) if not _is_in_a_splits_folder(source, path)]
        if len(clips) == 1 and not any(Path(utterance.audio).is_file() for utterance, _ in rows):
            length = audio.duration(clips[0]) or math.inf
            fitting = [u for u, row in rows if abs(_length(row) - length) < 0.1] if rows[1:] else [rows[0][0]]
            for utterance in fitting[: len(fitting) == 1]:
                utterance.audio = str(clips[0])
            lost += len(rows) - (len(fitting) == 1)
    if lost:
        source.notes.append(
            f"{lost} rows share their clip's name with a row of another split, and the one clip of that name is not "
            "known to be theirs. Unpack each split into a folder of its own."
        )


def _is_in_a_splits_folder(source: Source, path: Path) -> bool:
    return any(source.is_within(path, names) for names in _MELD_FOLDERS.values())


def meld(source: Source) -> list[Utterance]:
    utterances, wanted = [], defaultdict(list)
    for split in SPLITS:
        for path in source.files(rf"{split}_sent_emo\.(csv|xlsx)")[:1]:
            table, folders = (
                read_table(path, ("speaker", "emotion", "dia_id", "utt_id"), _SHORT_NAMES),
                _MELD_FOLDERS[split],
            )
            table.require_filled("emotion", "dia_id", "utt_id")
            for row in table.rows():
                stem = f"dia{row['dia_id']}_utt{row['utt_id']}"
                found = (source.clip(name, folders) for name in (stem, f"final_videos_test{stem}"))
                cuts = list(filter(None, found)) or [(source.audio_folder or path.parent) / folders[0] / f"{stem}.mp4"]
                clip = cuts[0] if len(cuts) == 1 else _best_cut(cuts, row)
                utterances.append(
                    _utterance(source, row, f"meld-{split}-{stem}", clip, "en", split, row.get("utterance", ""))
                )
                wanted[stem].append((utterances[-1], row))
    if not utterances:
        raise source.not_found("train_sent_emo.csv, dev_sent_emo.csv or test_sent_emo.csv")
    _in_one_flat_folder(source, wanted)
    return utterances


def _pair(source: Source, dub: str) -> Iterator[Utterance]:
    language, column = _DUBS[dub]
    for path in source.files(rf"{dub}_(train|valid|dev|test)\.(csv|xlsx)"):
        split = vocabulary.split(path.stem.partition("_")[2])  # the table called valid goes with audio called dev
        table = read_table(path, ("id", "speaker", "emotion", "dia_id", "utt_id"), _SHORT_NAMES)
        table.require_filled("id", "emotion", "dia_id", "utt_id")
        for row in table.rows():
            stem = f"{split}_{row['id']}"
            for side, code, text in (("eng", "en", "english"), (dub, language, column)):
                clip = source.clip(stem, (f"eng_{dub}",), (side,)) or path.parent / side.upper() / split / f"{stem}.wav"
                yield _utterance(source, row, f"meld-st-{dub}-{code}-{stem}", clip, code, split, row.get(text, ""))


def _has_sound(utterance: Utterance) -> bool:
    return Path(utterance.audio).is_file() and Path(utterance.audio).stat().st_size > 44  # a bare WAV header


def meld_st(source: Source) -> list[Utterance]:
    pairs = [list(_pair(source, dub)) for dub in _DUBS]
    if not any(pairs):
        raise source.not_found("table such as jpn_train.csv or deu_train.csv")
    # English is in both pairs. A line is taken from the German pair, or else, or if it is empty there, from the other.
    german, japanese = pairs
    spare = {u.attributes["line"]: u for u in japanese if u.language == "en"}
    for utterance in german:
        twin = spare.pop(utterance.attributes["line"], None) if utterance.language == "en" else None
        if twin and not _has_sound(utterance):
            utterance.audio = twin.audio
    utterances = [*german, *(u for u in japanese if u.language != "en" or u.attributes["line"] in spare)]
    if source.published_splits:
        return utterances
    held_out = {u.attributes["line"] for u in utterances if u.split != "train"}
    kept = [u for u in utterances if u.split != "train" or u.attributes["line"] not in held_out]
    if len(kept) < len(utterances):
        source.notes.append(
            f"Left out {len(utterances) - len(kept)} training utterances whose line is dev or test "
            "in another language. --published-splits keeps them."
        )
    return kept
