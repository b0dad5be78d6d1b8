"""EmoBox's folds, and IEMOCAP, whose labels come through them."""

import itertools
import json
import re
from pathlib import Path, PurePosixPath

from raysearch.corpus import vocabulary
from raysearch.corpus.importers.acted import RULES, by_file_name, iemocap_clip
from raysearch.corpus.importers.source import Source
from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.vocabulary import emotion
from raysearch.errors import UserError, some
from raysearch.text import read_text

_FOLD_FILE = r"(.+)_(train|valid|test)_fold_(\d+)\.jsonl"
_REPEATED_NAMES = ("dia", "amused_", "anger_", "disgust_", "neutral_", "sleepiness_")  # MELD's and EmoV-DB's
_CORPORA = {
    "am": "ased",
    "bn": "subesco",
    "de": "emodb pavoque",
    "el": "aesdd",
    "en": "cremad emns emovdb enterface iemocap jlcorpus mead meld msppodcast ravdess savee tess",
    "es": "mesd",
    "fa": "shemo",
    "fr": "cafe oreau",
    "it": "emovo emozionalmente",
    "pl": "polish",
    "ru": "resd",
    "tr": "turevdb",
    "ur": "urdu",
    "zh": "casia m3ed mer2023",
}
_LANGUAGES = {corpus: language for language, corpora in _CORPORA.items() for corpus in corpora.split()}
_CODES = {
    "english": "en",
    "chinese": "zh",
    "mandarin": "zh",
    "german": "de",
    "french": "fr",
    "italian": "it",
    "spanish": "es",
}


def _label_map(fold_file: Path) -> dict[str, str]:
    """In lower case, since EmoDB's map and its rows disagree in case."""
    path = fold_file.parent.parent / "label_map.json"
    try:
        return {key.lower(): str(value) for key, value in json.loads(read_text(path)).items()} if path.exists() else {}
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is not a JSON object of labels: {error}.") from None


def _find_clip(source: Source, listed: PurePosixPath) -> Path:
    """Of the files with this name, the one whose path ends most like the listed one."""

    def likeness(path: Path) -> int:
        pairs = zip(reversed(path.parent.parts), reversed(listed.parent.parts), strict=False)
        return len(list(itertools.takewhile(lambda pair: pair[0].lower() == pair[1].lower(), pairs)))

    found = source.clips.get(listed.stem.lower(), [])
    # A name such as dia0_utt0 is in several folders, so a namesake elsewhere is not the clip.
    unique = len({path.parent for path in found}) == 1 and not listed.stem.lower().startswith(_REPEATED_NAMES)
    best = max(found, key=likeness, default=None)
    return best if best and (unique or likeness(best)) else (source.audio_folder or source.folder) / listed


def _by_users_table(source: Source, corpus: str, key: str, clip: PurePosixPath) -> Utterance:
    """A corpus with no rule here: the speaker is the entry of the user's table that the key or path names."""
    words = [key, clip.stem, *reversed(re.split(r"[/_\-. ]+", str(clip.with_suffix(""))))]
    name = next((word for word in words if vocabulary.fold(word) in source.genders), "")
    return Utterance(key, "", "", source.gender(name) if name else "", "", f"{corpus}-{name}" if name else "")


def _fold_rows(source: Source, path: Path, corpus: str, split: str) -> list[Utterance]:
    table = read_table(path, ("key", "wav", "emo"))
    table.require_filled("key", "wav", "emo")
    labels, short = _label_map(path), re.sub(r"[^a-z0-9]", "", corpus.lower())
    stated = {
        name: vocabulary.tidy(table, name) for name in ("gender", "age", "race", "ethnicity") if name in table.columns
    }
    utterances = []
    for index, row in enumerate(table.rows()):
        listed = PurePosixPath(row["wav"].replace("\\", "/"))
        by_rule = RULES[short](source, Path(listed)) if short in RULES else None
        utterance = by_rule or _by_users_table(source, corpus, row["key"], listed)
        utterance.id = row["key"] if short != "meld" else f"{row['key']}-{split}"
        utterance.audio, utterance.split = str(_find_clip(source, listed)), split
        utterance.label = emotion(labels.get(row["emo"].lower(), row["emo"]))
        facts: dict[str, str] = {name: values[index] for name, values in stated.items() if values[index]}
        stated_gender = facts.pop("gender", "")
        utterance.gender = utterance.gender or stated_gender
        utterance.attributes |= facts
        spoken = vocabulary.language(row.get("language", ""))
        language = utterance.language or _LANGUAGES.get(short) or source.language or _CODES.get(spoken, spoken)
        if language == "unknown":
            raise UserError(f"The language of {corpus} is not known here. Give its ISO 639-1 code with --language.")
        utterance.language = language
        utterances.append(utterance)
    return utterances


def emobox(source: Source, only: str = "") -> list[Utterance]:
    """One fold of every corpus under the folder."""
    matches = {path: re.fullmatch(_FOLD_FILE, path.name, re.IGNORECASE) for path in source.files(_FOLD_FILE)}
    folds = {path: match for path, match in matches.items() if match and match[1].lower().startswith(only)}
    if not folds:
        raise source.not_found("EmoBox fold such as fold_1/emodb_train_fold_1.jsonl")
    chosen = {path: match for path, match in folds.items() if int(match[3]) == source.fold}
    if not chosen:
        numbers = sorted({int(match[3]) for match in folds.values()})
        raise UserError(f"--fold is {source.fold}, but {source.folder} has the folds {some(numbers, 10)}.")
    if lacking := sorted({match[1] for match in folds.values()} - {match[1] for match in chosen.values()}):
        source.notes.append(f"Passed over {some(lacking)}: no fold {source.fold}.")
    return [u for path, match in chosen.items() for u in _fold_rows(source, path, match[1], vocabulary.split(match[2]))]


def iemocap(source: Source) -> list[Utterance]:
    """Labels and splits from EmoBox's folds if they are in the folder, else the corpus' own labels."""
    texts = [read_text(path) for path in source.files(r"Ses\d\d[FM]_\w+\.txt")]
    if source.files(r"iemocap.*_fold_\d+\.jsonl"):
        utterances = emobox(source, only="iemocap")
    else:
        labels = {
            name: label
            for text in texts
            for name, label in re.findall(r"^\[.*?\]\s+(Ses\w+)\s+([a-z]{3})\s", text, re.M)
        }
        if not labels:
            raise source.not_found("labels: neither EmoBox's iemocap folds nor the corpus' EmoEvaluation files")
        clips = by_file_name(source, iemocap_clip, "Ses01F_impro04_F000.wav")
        for utterance in clips:
            utterance.label = emotion(labels.get(Path(utterance.audio).stem, "xxx"))
        utterances = [utterance for utterance in clips if utterance.label not in ("xxx", "oth")]
        if len(utterances) < len(clips):
            source.notes.append(f"Left out {len(clips) - len(utterances)} clips with no agreed emotion.")
    transcripts = {
        name: words for text in texts for name, words in re.findall(r"^(Ses\w+) \[.*?\]: *(.*?)\s*$", text, re.M)
    }
    for utterance in utterances:
        utterance.transcript = transcripts.get(Path(utterance.audio).stem, "")
    return utterances
