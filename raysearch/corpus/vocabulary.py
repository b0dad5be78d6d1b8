"""The many spellings of a column, a gender or a split, and the one that is used here."""

import re
import unicodedata
from collections.abc import Callable, Collection

from raysearch.corpus.tables.reading import Table
from raysearch.corpus.utterances import NO_LANGUAGE

HEADERS = {
    "audio": (
        "path",
        "file",
        "filename",
        "file_name",
        "filepath",
        "file_path",
        "audio_path",
        "audio_file",
        "wav",
    ),
    "label": ("emotion", "emo", "class", "target", "true_label", "y_true", "truth"),
    "prediction": ("predicted", "pred", "predicted_label", "predicted_emotion", "y_pred"),
    "gender": ("sex", "speaker_gender"),
    "language": ("lang", "locale"),
    "speaker": ("speaker_id", "spk", "actor", "actor_id", "actorid"),
    "split": ("set", "subset", "partition"),
    "transcript": ("text", "transcription", "sentence", "utterance"),
}

LAST_RESORTS = {  # those of NeMo, MSP-Podcast, Common Voice and others, the likeliest first
    "audio": ("audio_filepath", "wav_path", "wav_file"),
    "label": ("emoclass", "emotion_label"),
    "speaker": ("spkrid", "spk_id", "spkid", "client_id", "speaker_name"),
    "split": ("split_set", "data_split"),
}
_DECLINED = {
    *("do_not_wish_to_say", "do not wish to say", "prefer not to say", "prefer_not_to_say", "prefer not to answer"),
    *("rather not say", "declined", "decline to state", "undisclosed", "not disclosed", "no answer", "missing"),
    *("unspecified", "not specified", "not_specified", "not stated", "not reported", "not given", "<na>"),
}
_COLOUR_CODE = re.compile("\x1b\\[[0-9;]*m")  # left in text that was copied from a terminal
_UNKNOWN = {"", "unknown", "unk", "n/a", "#n/a", "na", "nan", "none", "null", "?", "-", "–", "—", *_DECLINED}
_GENDERS = {
    "female": ("f", "female", "female_feminine", "woman", "women", "w", "fem", "weiblich", "frau", "女", "女性"),
    "male": ("m", "male", "male_masculine", "man", "men", "männlich", "mann", "男", "男性"),
    "": ("u", *_UNKNOWN),
}
_SPLITS = {
    "train": ("train", "training"),
    "dev": ("dev", "development", "devel", "valid", "val", "validation"),
    "test": ("test", "testing", "test1", "test2"),
    "": ("",),
}


def fold(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _COLOUR_CODE.sub("", value).strip("\0")).lower().split())


def _canonical(value: str, spellings: dict[str, tuple[str, ...]]) -> str | None:
    return next((name for name, others in spellings.items() if fold(value).rstrip(".") in others), None)


def gender(value: str) -> str:
    """Any value other than the usual two is a group of its own."""
    if re.fullmatch(r"[-+]?\d+([.,]\d+)?|true|false", fold(value)):
        raise ValueError(f"gender is {value!r}, and a code does not say which gender. Write female or male.")
    known = _canonical(value, _GENDERS)
    return fold(value) if known is None else known


def known_split(value: str) -> str | None:
    return _canonical(value, _SPLITS)


def split(value: str) -> str:
    known = known_split(value)
    if known is None:
        raise ValueError(f"split is {value!r}. Write train, dev or test.")
    return known


def language(value: str) -> str:
    return "unknown" if fold(value) in _UNKNOWN else fold(value).rstrip(".")


def label(value: str) -> str:
    if fold(value) in ("n/a", "#n/a", "nan", "null"):
        raise ValueError(f"label is {value!r}, which marks a missing value. Fill it in or remove the row.")
    return fold(value)


def marks_no_emotion(label: str, labels: Collection[str]) -> str | None:
    """What the label stands for, if it is no emotion."""
    if label == "x" and all(len(other) == 1 for other in labels):
        return "MSP-Podcast's mark for no agreement"
    if label in ("xxx", "no agreement", "no_agreement"):
        return "IEMOCAP's mark for no agreement" if label == "xxx" else "a mark for no agreement"
    return "a mark for no value" if label in (_UNKNOWN - {"none"}) | {"-1", "unlabelled", "unlabeled"} else None


def _attribute() -> Callable[[str], str]:
    """Values that differ in case alone take the first one's spelling."""
    first: dict[str, str] = dict.fromkeys(_UNKNOWN, "")
    return lambda value: first.setdefault(fold(value), value)


_READERS = {"gender": gender, "split": split, "language": language, "label": label, "prediction": fold}


def tidy(table: Table, name: str) -> list[str]:
    """A column in the spellings used here. An empty string is an unknown value."""
    if name == "language" and not any(table.column(name)):
        return [NO_LANGUAGE] * len(table)
    values, read = table.column(name), _READERS.get(name) or _attribute()
    meanings = {}
    for value in dict.fromkeys(values):
        try:
            meanings[value] = read(value)
        except ValueError as error:
            raise table.error(values.index(value), str(error)) from None
    return [meanings[value] for value in values]


_EMOTIONS = {
    "anger": ("angry", "ang"),
    "disgust": ("disgusted", "dis"),
    "fear": ("fearful", "fea"),
    "joy": ("happy", "happiness", "hap"),
    "neutral": ("neu",),
    "sadness": ("sad",),
    "surprise": ("surprised", "sur"),
    "boredom": ("boredem", "bored"),
    "excitement": ("excited", "exc"),
    "frustration": ("frustrated", "fru"),
    "amusement": ("amused",),
    "sleepiness": ("sleepy",),
}
_SPELLINGS = {other: name for name, others in _EMOTIONS.items() for other in others}


def emotion(label: str) -> str:
    """One spelling for each emotion, across corpora."""
    return _SPELLINGS.get(fold(label), fold(label))
