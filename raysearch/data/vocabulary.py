"""The many spellings of a column, a gender or a split, and the one that is used here."""

import re
import unicodedata
from collections.abc import Callable

from raysearch.data.table_reading import Table
from raysearch.data.utterances import NO_LANGUAGE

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

_COLOUR_CODE = re.compile("\x1b\\[[0-9;]*m")  # left in text that was copied from a terminal
_UNKNOWN = {"", "unknown", "unk", "n/a", "#n/a", "na", "nan", "none", "null", "?", "-", "–", "—"}
_GENDERS = {
    "female": ("f", "female", "woman", "women", "w", "fem", "weiblich", "frau", "女", "女性"),
    "male": ("m", "male", "man", "men", "männlich", "mann", "男", "男性"),
    "": ("u", *_UNKNOWN),
}
_SPLITS = {
    "train": ("train", "training"),
    "dev": ("dev", "development", "devel", "valid", "val", "validation"),
    "test": ("test", "testing"),
    "": ("",),
}


def fold(value: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _COLOUR_CODE.sub("", value)).lower().split())


def _canonical(value: str, spellings: dict[str, tuple[str, ...]]) -> str | None:
    return next((name for name, others in spellings.items() if fold(value).rstrip(".") in others), None)


def gender(value: str) -> str:
    """Any value other than the usual two is a group of its own."""
    if re.fullmatch(r"[-+]?\d+([.,]\d+)?|true|false", fold(value)):
        raise ValueError(f"gender is {value!r}, and a code does not say which gender. Write female or male.")
    known = _canonical(value, _GENDERS)
    return fold(value) if known is None else known


def split(value: str) -> str:
    known = _canonical(value, _SPLITS)
    if known is None:
        raise ValueError(f"split is {value!r}. Write train, dev or test.")
    return known


def language(value: str) -> str:
    return "unknown" if fold(value) in _UNKNOWN else fold(value)


def label(value: str) -> str:
    if fold(value) in ("n/a", "#n/a", "nan", "null"):
        raise ValueError(f"label is {value!r}, which marks a missing value. Fill it in or remove the row.")
    return fold(value)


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
