"""The many spellings of column names, genders, splits and emotions, and the one spelling that raysearch uses."""

import re
from collections.abc import Callable, Collection, Sequence

from raysearch.corpus.tables.reading import Table
from raysearch.corpus.utterances import NO_LANGUAGE
from raysearch.corpus.values.spellings import Renaming, fold, one_spelling, value_key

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

# Headers that are tried only if none of `HEADERS` is there, the likeliest first. They are those of NeMo, MSP-Podcast,
# Common Voice and others.
LAST_RESORTS = {
    "audio": ("audio_filepath", "wav_path", "wav_file"),
    "label": ("emoclass", "emotion_label"),
    "speaker": (
        *("spkrid", "spk_id", "spkid", "client_id", "speaker_name", "speakerid", "talker"),
        *("participant_id", "participant", "subject_id", "patient_id"),
    ),
    "split": ("split_set", "data_split"),
}
_DECLINED = {
    *("do_not_wish_to_say", "do not wish to say", "prefer not to say", "prefer_not_to_say", "prefer not to answer"),
    *("rather not say", "declined", "decline to state", "undisclosed", "not disclosed", "no answer", "missing"),
    *("unspecified", "not specified", "not_specified", "not stated", "not reported", "not given", "<na>"),
}
_UNKNOWN = {"", "unknown", "unk", "n/a", "#n/a", "na", "nan", "none", "null", "?", "-", "–", "—", *_DECLINED}
_PERSONAL_NAMES = {"Nan", "Na"}  # with this capital, these are speakers and not missing values
GENDERS = {
    "female": (
        *("f", "female", "female_feminine", "woman", "women", "w", "fem", "weiblich", "frau", "女", "女性", "females"),
        *("mujer", "femenino", "femme", "féminin", "mulher", "feminino", "donna", "vrouw", "kobieta", "여성"),
    ),
    "male": (
        *("m", "male", "male_masculine", "man", "men", "männlich", "mann", "男", "男性", "males"),
        *("hombre", "masculino", "homme", "masculin", "homem", "uomo", "mężczyzna", "남성"),
    ),
}
_GENDER_OF = {value_key(word): name for name, words in (GENDERS | {"": ("u", *_UNKNOWN)}).items() for word in words}
_BESIDE_MUJER = {"h", "v", "hombre", "homem", "varón", "mujer", "mulher"}  # where M stands for a woman
_SPLITS = {
    "train": ("train", "training"),
    "dev": ("dev", "development", "devel", "valid", "val", "validation"),
    "test": ("test", "testing", "test1", "test2"),
    "eval": ("eval", "evaluation"),  # dev or test, by what stands beside it
    "": ("",),
}


def is_unknown(value: str) -> bool:
    return fold(value) in _UNKNOWN or value_key(value) in _UNKNOWN


def gender(value: str) -> str:
    """Return `female`, `male`, or an empty string if it is unknown. Any other word is a group of its own.

    A numeric or boolean code raises `ValueError`.
    """
    if re.fullmatch(r"[-+]?\d+([.,]\d+)?|true|false", fold(value)):
        raise ValueError(
            f"gender is {value!r}, and a code does not say which gender. Write female or male, or say what each "
            f"code is, as in --group-map gender:{value}=female (data.group_map in a spec)."
        )
    return _GENDER_OF.get(value_key(value), fold(value))


def known_split(value: str) -> str | None:
    return next((name for name, others in _SPLITS.items() if value_key(value) in others), None)


def split(value: str) -> str:
    known = known_split(value)
    if known is None:
        raise ValueError(f"split is {value!r}. Write train, dev or test.")
    return "test" if known == "eval" else known


def language(value: str) -> str:
    return "unknown" if fold(value) in _UNKNOWN else fold(value).rstrip(".")


def label(value: str) -> str:
    if fold(value) in ("n/a", "#n/a", "nan", "null"):
        raise ValueError(f"label is {value!r}, which marks a missing value. Fill it in or remove the row.")
    return fold(value)


def _speaker(value: str) -> str:
    return "" if value not in _PERSONAL_NAMES and fold(value) in _UNKNOWN else value


def _attribute_reader(values: Collection[str]) -> Callable[[str], str]:
    """Return a function that empties the unknown values of a column with these values.

    `none` is a real value among other words, as beside `mild`. So is `NA` among codes such as `EU` and `SA`.
    """
    known = [value for value in values if fold(value) not in _UNKNOWN]
    unknown = set(_UNKNOWN)
    if known and all(value[0].isalpha() for value in known):
        unknown.remove("none")
    if known and all(re.fullmatch("[A-Z]{2,5}", value) for value in known):
        unknown.remove("na")
    return lambda value: "" if fold(value) in unknown else value


def _require_unambiguous_genders(tables: Sequence[Table], renaming: Renaming) -> None:
    """Refuse the gender `M` in Spanish or Portuguese tables, where it may stand for a woman."""
    genders = {value_key(value) for table in tables for value in set(table.column("gender"))}
    others = sorted(genders & _BESIDE_MUJER)
    if "m" in genders and others and renaming.of("gender", "m") is None:
        table = next(table for table in tables if "m" in map(value_key, table.column("gender")))
        raise table.error(
            list(map(value_key, table.column("gender"))).index("m"),
            f"gender is 'M', which is ambiguous beside {others[0].title()!r}: it may be male, or mujer. Write female "
            "and male, or say which, as in --group-map m=female --group-map h=male (data.group_map in a spec).",
        )


_READERS = {
    "gender": gender,
    "split": split,
    "language": language,
    "label": label,
    "prediction": fold,
    "speaker": _speaker,
}


def tidy(table: Table, name: str, renaming: Renaming | None = None) -> list[str]:
    """Return a column in the spellings that raysearch uses. An empty string is an unknown value."""
    return tidy_together([table], name, renaming)[0]


def tidy_together(tables: Sequence[Table], name: str, renaming: Renaming | None = None) -> list[list[str]]:
    """Return that column of each table, with one spelling for each value across all of them."""
    if name == "gender":
        _require_unambiguous_genders(tables, renaming or Renaming())
    values = list(dict.fromkeys(value for table in tables for value in table.column(name)))
    read = _READERS.get(name) or _attribute_reader(values)
    meanings = {}
    for value in values:
        try:
            renamed = (renaming.of(name, value) or renaming.of(name, read(value))) if renaming else None
            meanings[value] = read(renamed or value)
        except ValueError as error:
            table = next(table for table in tables if value in table.column(name))
            raise table.error(table.column(name).index(value), str(error)) from None
    spellings = one_spelling(meanings.values())
    columns = []
    for table in tables:
        if name == "language" and not any(table.column(name)):
            columns.append([NO_LANGUAGE] * len(table))
        else:
            columns.append([spellings[meanings[value]] for value in table.column(name)])
    return columns


_EMOTIONS = {
    "anger": ("angry", "ang"),
    "disgust": ("disgusted", "dis"),
    "fear": ("fearful", "fea"),
    "joy": ("happy", "happiness", "hap", "joyful"),
    "neutral": ("neu", "neutrality"),
    "sadness": ("sad",),
    "surprise": ("surprised", "sur"),
    "boredom": ("boredem", "bored"),
    "excitement": ("excited", "exc"),
    "frustration": ("frustrated", "fru"),
    "amusement": ("amused",),
    "sleepiness": ("sleepy",),
    "contempt": ("contemptuous",),
    "calm": ("calmness",),
    "anxiety": ("anxious",),
}
_SPELLINGS = {other: name for name, others in _EMOTIONS.items() for other in others}


def emotion(label: str) -> str:
    """Return the one name that an emotion has across corpora, such as `joy` for `happy`."""
    return _SPELLINGS.get(fold(label), fold(label))


def is_an_emotion(label: str) -> bool:
    return emotion(label) in _EMOTIONS


def spellings_of(label: str) -> tuple[str, ...]:
    return (emotion(label), *_EMOTIONS.get(emotion(label), ()))
