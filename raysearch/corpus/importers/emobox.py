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
    """Read the corpus' `label_map.json`. Its keys become lower case, since EmoDB's map and rows disagree in case."""
    path = fold_file.parent.parent / "label_map.json"
    try:
        return {key.lower(): str(value) for key, value in json.loads(read_text(path)).items()} if path.exists() else {}
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is not a JSON object of labels: {error}.") from None


def _find_clip(source: Source, listed: PurePosixPath) -> Path:
    """Return the file of this name whose path ends most like the listed one, or else the listed path."""

    def likeness(path: Path) -> int:
        pairs = zip(reversed(path.parent.parts), reversed(listed.parent.parts), strict=False)
        return len(list(itertools.takewhile(lambda pair: pair[0].lower() == pair[1].lower(), pairs)))

    candidates = source.clips.get(listed.stem.lower(), [])
    # A name such as dia0_utt0 is in several folders, so a namesake elsewhere is not the clip.
    unique = len({path.parent for path in candidates}) == 1 and not listed.stem.lower().startswith(_REPEATED_NAMES)
    best = max(candidates, key=likeness, default=None)
    if best and (unique or likeness(best)):
        return best
    return (source.audio_folder or source.folder) / listed


def _by_users_table(source: Source, corpus: str, key: str, clip: PurePosixPath) -> Utterance:
    """Start an utterance of a corpus that has no rule here.

    Its speaker is the entry of the user's table of genders that its key or its path names.
    """
    words = [key, clip.stem, *reversed(re.split(r"[/_\-. ]+", str(clip.with_suffix(""))))]
    name = next((word for word in words if vocabulary.fold(word) in source.genders), "")
    utterance = Utterance(id=key, audio="", label="", language="")
    if name:
        utterance.gender = source.gender(name)
        utterance.speaker = f"{corpus}-{name}"
    return utterance


def _fold_rows(source: Source, path: Path, corpus: str, split: str) -> list[Utterance]:
    table = read_table(path, ("key", "wav", "emo"))
    table.require_filled("key", "wav", "emo")
    labels = _label_map(path)
    corpus_key = re.sub(r"[^a-z0-9]", "", corpus.lower())
    stated = {
        name: vocabulary.tidy(table, name) for name in ("gender", "age", "race", "ethnicity") if name in table.columns
    }
    utterances = []
    for index, row in enumerate(table.rows()):
        listed = PurePosixPath(row["wav"].replace("\\", "/"))
        by_rule = RULES[corpus_key](source, Path(listed)) if corpus_key in RULES else None
        utterance = by_rule or _by_users_table(source, corpus, row["key"], listed)
        utterance.id = row["key"] if corpus_key != "meld" else f"{row['key']}-{split}"
        utterance.audio = str(_find_clip(source, listed))
        utterance.split = split
        utterance.label = emotion(labels.get(row["emo"].lower(), row["emo"]))
        attributes: dict[str, str] = {name: values[index] for name, values in stated.items() if values[index]}
        stated_gender = attributes.pop("gender", "")
        utterance.gender = utterance.gender or stated_gender
        utterance.attributes |= attributes
        spoken = vocabulary.language(row.get("language", ""))
        language = utterance.language or _LANGUAGES.get(corpus_key) or source.language or _CODES.get(spoken, spoken)
        if language == "unknown":
            raise UserError(f"The language of {corpus} is not known here. Give its ISO 639-1 code with --language.")
        utterance.language = language
        utterances.append(utterance)
    return utterances


def emobox(source: Source, only: str = "") -> list[Utterance]:
    """Import one fold of every corpus under the folder whose name starts with `only`."""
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
    utterances = []
    for path, match in chosen.items():
        utterances += _fold_rows(source, path, corpus=match[1], split=vocabulary.split(match[2]))
    return utterances


def iemocap(source: Source) -> list[Utterance]:
    """Import IEMOCAP, with EmoBox's labels and splits if its folds are in the folder, or else the corpus' labels."""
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
