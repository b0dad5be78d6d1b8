"""Importers for MELD, and for MELD-ST, which adds its Japanese and German dubs."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.importers.source import Source
from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.utterances import SPLITS, Utterance
from raysearch.corpus.vocabulary import emotion
from raysearch.features import audio

_MAIN_CAST = {
    **dict.fromkeys(("monica", "rachel", "phoebe"), "female"),
    **dict.fromkeys(("ross", "joey", "chandler"), "male"),
}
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
    from ftfy.fixes import fix_c1_controls  # every command would wait for this import

    character = fix_c1_controls(row["speaker"])  # older tables hold control characters where cp1252 has punctuation
    speaker = f"meld-{character}"
    gender = source.gender(speaker, _MAIN_CAST.get(character.lower(), ""))
    line = "-".join(row.get(key, "") for key in ("season", "episode", "dia_id", "utt_id"))
    return Utterance(
        id=name,
        audio=str(path),
        label=emotion(row["emotion"]),
        gender=gender,
        language=language,
        speaker=speaker,
        split=split,
        transcript=fix_c1_controls(text),
        attributes={"line": f"meld-{line}"},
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


def _match_flat_folder(source: Source, rows_by_stem: dict[str, list[tuple[Utterance, dict[str, str]]]]) -> None:
    """Give utterances their clips if all splits were unpacked into one folder.

    File names restart in each split, so only one clip of each name is left. If several rows have that name, the clip
    goes to the one whose length it has. If that is not exactly one row, none gets it.
    """
    lost = 0
    for stem, rows in rows_by_stem.items():
        clips = [path for path in source.clips.get(stem, []) if not _is_in_a_splits_folder(source, path)]
        if len(clips) != 1 or any(Path(utterance.audio).is_file() for utterance, _ in rows):
            continue
        length = audio.duration(clips[0]) or math.inf
        fitting = [utterance for utterance, row in rows if len(rows) == 1 or abs(_length(row) - length) < 0.1]
        if len(fitting) == 1:
            fitting[0].audio = str(clips[0])
            lost += len(rows) - 1
        else:
            lost += len(rows)
    if lost:
        source.notes.append(
            f"{lost} rows share their clip's name with a row of another split, and the one clip of that name is not "
            "known to be theirs. Unpack each split into a folder of its own."
        )


def _is_in_a_splits_folder(source: Source, path: Path) -> bool:
    return any(source.is_within(path, names) for names in _MELD_FOLDERS.values())


def _meld_clip(source: Source, stem: str, row: dict[str, str], split: str, table_folder: Path) -> Path:
    """Return a row's clip, or the path where it should have been."""
    folders = _MELD_FOLDERS[split]
    candidates = [source.clip(name, folders) for name in (stem, f"final_videos_test{stem}")]
    cuts = [path for path in candidates if path]
    if not cuts:
        return (source.audio_folder or table_folder) / folders[0] / f"{stem}.mp4"
    return cuts[0] if len(cuts) == 1 else _best_cut(cuts, row)


def meld(source: Source) -> list[Utterance]:
    """Import MELD, with its published splits."""
    utterances = []
    rows_by_stem = defaultdict(list)
    for split in SPLITS:
        tables = source.files(rf"{split}_sent_emo\.(csv|xlsx)")
        if not tables:
            continue
        table = read_table(tables[0], ("speaker", "emotion", "dia_id", "utt_id"), _SHORT_NAMES)
        table.require_filled("emotion", "dia_id", "utt_id")
        for row in table.rows():
            stem = f"dia{row['dia_id']}_utt{row['utt_id']}"
            clip = _meld_clip(source, stem, row, split, tables[0].parent)
            utterance = _utterance(source, row, f"meld-{split}-{stem}", clip, "en", split, row.get("utterance", ""))
            utterances.append(utterance)
            rows_by_stem[stem].append((utterance, row))
    if not utterances:
        raise source.not_found("train_sent_emo.csv, dev_sent_emo.csv or test_sent_emo.csv")
    _match_flat_folder(source, rows_by_stem)
    return utterances


def _language_pair(source: Source, dub: str) -> Iterator[Utterance]:
    """Yield the English and the dubbed utterance of each line in one language pair of MELD-ST."""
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
    """Import MELD-ST. Unless the published splits are asked for, no line of dev or test is also trained on."""
    german_pair = list(_language_pair(source, "deu"))
    japanese_pair = list(_language_pair(source, "jpn"))
    if not german_pair and not japanese_pair:
        raise source.not_found("table such as jpn_train.csv or deu_train.csv")

    # English is in both pairs. A line is taken from the German pair, unless it is missing or has no sound there.
    spare_english = {_line(utterance): utterance for utterance in japanese_pair if utterance.language == "en"}
    for utterance in german_pair:
        if utterance.language == "en":
            twin = spare_english.pop(_line(utterance), None)
            if twin and not _has_sound(utterance):
                utterance.audio = twin.audio
    utterances = german_pair + [
        utterance for utterance in japanese_pair if utterance.language != "en" or _line(utterance) in spare_english
    ]
    if source.published_splits:
        return utterances

    held_out = {_line(utterance) for utterance in utterances if utterance.split != "train"}
    kept = [utterance for utterance in utterances if utterance.split != "train" or _line(utterance) not in held_out]
    if len(kept) < len(utterances):
        source.notes.append(
            f"Left out {len(utterances) - len(kept)} training utterances whose line is dev or test "
            "in another language. --published-splits keeps them."
        )
    return kept


def _line(utterance: Utterance) -> str:
    """Return the line of the script, which an utterance shares with its translations."""
    return utterance.attributes["line"]
