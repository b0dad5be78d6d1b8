"""Acted corpora, most of which say everything in a clip's file name."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from raysearch.corpus import vocabulary
from raysearch.corpus.importers.source import Source
from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.vocabulary import emotion
from raysearch.errors import UserError, some

Rule = Callable[[Source, Path], Utterance | None]  # None for a file that is not one of the corpus' clips

_EMODB_LABELS = {
    "w": "anger",
    "l": "boredom",
    "e": "disgust",
    "a": "fear",
    "f": "joy",
    "t": "sadness",
    "n": "neutral",
}
_EMODB_GENDERS = {
    **dict.fromkeys(("03", "10", "11", "12", "15"), "male"),
    **dict.fromkeys(("08", "09", "13", "14", "16"), "female"),
}
_EMODB_TEXTS = {
    "a01": "Der Lappen liegt auf dem Eisschrank.",
    "a02": "Das will sie am Mittwoch abgeben.",
    "a04": "Heute abend könnte ich es ihm sagen.",
    "a05": "Das schwarze Stück Papier befindet sich da oben neben dem Holzstück.",
    "a07": "In sieben Stunden wird es soweit sein.",
    "b01": "Was sind denn das für Tüten, die da unter dem Tisch stehen.",
    "b02": "Sie haben es gerade hochgetragen und jetzt gehen sie wieder runter.",
    "b03": "An den Wochenenden bin ich jetzt immer nach Hause gefahren und habe Agnes besucht.",
    "b09": "Ich will das eben wegbringen und dann mit Karl was trinken gehen.",
    "b10": "Die wird auf dem Platz sein, wo wir sie immer hinlegen.",
}
_RAVDESS_LABELS = ("neutral", "calm", "joy", "sadness", "anger", "fear", "disgust", "surprise")
_RAVDESS_TEXTS = ("Kids are talking by the door.", "Dogs are sitting by the door.")
_CREMA_D_TEXTS = {
    "ieo": "It's eleven o'clock.",
    "tie": "That is exactly what happened.",
    "iom": "I'm on my way to the meeting.",
    "iww": "I wonder what this is about.",
    "tai": "The airplane is almost full.",
    "mti": "Maybe tomorrow it will be cold.",
    "iwl": "I would like a new alarm clock.",
    "ith": "I think I have a doctor's appointment.",
    "dfa": "Don't forget a jacket.",
    "its": "I think I've seen this before.",
    "tsi": "The surface is slick.",
    "wsi": "We'll stop in a couple of minutes.",
}
_EMOV_GENDERS = {"bea": "female", "jenie": "female", "josh": "male", "sam": "male"}


def _utterance(
    source: Source,
    corpus: str,
    path: Path,
    label: str,
    language: str,
    speaker: str,
    gender: str,
    transcript: str = "",
) -> Utterance:
    speaker = f"{corpus}-{speaker}"
    gender = source.gender(speaker, gender)
    return Utterance(
        f"{corpus}-{path.stem}", str(path), emotion(label), gender, language, speaker, transcript=transcript
    )


def _emodb_clip(source: Source, path: Path) -> Utterance | None:
    if not (match := re.fullmatch(r"(\d\d)([ab]\d\d)([wleaftn])[a-z]", path.stem.lower())):
        return None
    speaker, text, label = match.groups()
    gender = _EMODB_GENDERS.get(speaker, "")
    transcript = _EMODB_TEXTS.get(text, "")
    return _utterance(source, "emodb", path, _EMODB_LABELS[label], "de", speaker, gender, transcript)


def _ravdess_clip(source: Source, path: Path) -> Utterance | None:
    """Match only audio-only speech. The same takes also come as video, and there are songs."""
    if not (match := re.fullmatch(r"03-01-0([1-8])-0[12]-0([12])-0[12]-(\d\d)", path.stem)):
        return None
    label = _RAVDESS_LABELS[int(match[1]) - 1]
    text = _RAVDESS_TEXTS[int(match[2]) - 1]
    actor = match[3]
    gender = "male" if int(actor) % 2 else "female"
    return _utterance(source, "ravdess", path, label, "en", actor, gender, text)


@functools.lru_cache(maxsize=1)
def _crema_d_actors(path: Path, modified_ns: int) -> dict[str, dict[str, str]]:
    """Read each actor's gender and other attributes. `modified_ns` only keys the cache."""
    table = read_table(path, ("speaker", "gender"), {name: vocabulary.HEADERS[name] for name in ("speaker", "gender")})
    columns = {name: vocabulary.tidy(table, name) for name in ("gender", "age", "race", "ethnicity")}
    return {
        actor: {name: values[row] for name, values in columns.items()}
        for row, actor in enumerate(table.columns["speaker"])
    }


def _crema_d_clip(source: Source, path: Path) -> Utterance | None:
    if not (match := re.fullmatch(r"(\d{4})_([a-z]{3})_(ang|dis|fea|hap|neu|sad)_[a-z]{1,2}", path.stem.lower())):
        return None
    actor, text, label = match.groups()
    tables = source.files(r"VideoDemographics\.(csv|xlsx)")
    actors = _crema_d_actors(tables[0], tables[0].stat().st_mtime_ns) if tables else {}
    attributes = dict(actors.get(actor, {}))
    gender = attributes.pop("gender", "")
    utterance = _utterance(source, "crema-d", path, label, "en", actor, gender, _CREMA_D_TEXTS.get(text, ""))
    utterance.attributes = attributes
    return utterance


def _emov_db_clip(source: Source, path: Path) -> Utterance | None:
    """The speaker is in a folder's name only, and file names repeat between speakers."""
    match = re.fullmatch(r"(amused|anger|angry|disgust(?:ed)?|neutral|sleepiness|sleepy)_.+", path.stem.lower())
    words = re.split(r"[^a-z]+", " ".join(path.parts[-3:-1]).lower())
    speaker = next((word for word in reversed(words) if word in _EMOV_GENDERS), None)
    if not match or not speaker:
        return None
    utterance = _utterance(source, "emov-db", path, match[1], "en", speaker, _EMOV_GENDERS[speaker])
    utterance.id = f"emov-db-{speaker}-{path.stem.lower()}"
    return utterance


def _jvnv_clip(source: Source, path: Path) -> Utterance | None:
    if not (match := re.fullmatch(r"(([fm])\d)_([a-z]+)_(regular|free)_\d+", path.stem.lower())):
        return None
    return _utterance(source, "jvnv", path, match[3], "ja", match[1].upper(), vocabulary.gender(match[2]))


def iemocap_clip(source: Source, path: Path) -> Utterance | None:
    """Return the utterance without its label, which the file name does not give.

    The speaker's gender is in the name's last field. The first field says who wore the motion-capture markers.
    """
    if not (match := re.fullmatch(r"ses(\d\d)[fm]_\w+_([fm])\d+", path.stem.lower())):
        return None
    speaker = f"{match[1]}{match[2].upper()}"
    gender = vocabulary.gender(match[2])
    utterance = _utterance(source, "iemocap", path, "", "en", speaker, gender)
    utterance.attributes["session"] = match[1]
    return utterance


RULES: dict[str, Rule] = {  # by EmoBox's name for the corpus, in letters and digits
    "emodb": _emodb_clip,
    "ravdess": _ravdess_clip,
    "cremad": _crema_d_clip,
    "emovdb": _emov_db_clip,
    "jvnv": _jvnv_clip,
    "iemocap": iemocap_clip,
}


def by_file_name(source: Source, rule: Rule, example: str) -> list[Utterance]:
    """Import every audio file whose name the rule matches. `example` is such a name, for messages."""
    by_id: dict[str, Utterance] = {}
    unmatched = []
    copies = 0
    for paths in source.clips.values():
        for path in paths:
            utterance = rule(source, path)
            if utterance is None:
                unmatched.append(path.name)
            elif utterance.id in by_id:
                copies += 1
            else:
                by_id[utterance.id] = utterance
    if not by_id:
        raise source.not_found(f"audio file named like {example}")
    if unmatched:
        source.notes.append(f"Passed over {len(unmatched)} audio files not named like {example}: {some(unmatched, 3)}.")
    if copies:
        source.notes.append(f"Passed over {copies} second copies of a clip.")
    return sorted(by_id.values(), key=lambda utterance: utterance.id)


def emodb(source: Source) -> list[Utterance]:
    return by_file_name(source, _emodb_clip, "03a01Wa.wav")


def ravdess(source: Source) -> list[Utterance]:
    return by_file_name(source, _ravdess_clip, "03-01-05-01-01-01-01.wav")


def crema_d(source: Source) -> list[Utterance]:
    utterances = by_file_name(source, _crema_d_clip, "1001_DFA_ANG_XX.wav")
    if not any(utterance.gender for utterance in utterances):
        raise UserError(
            f"{source.folder} lacks VideoDemographics.csv, which has the genders. Add it, or give --genders."
        )
    return utterances


def emov_db(source: Source) -> list[Utterance]:
    return by_file_name(source, _emov_db_clip, "jenie_Amused/amused_57-84_0057.wav")


def jvnv(source: Source) -> list[Utterance]:
    return by_file_name(source, _jvnv_clip, "F1_anger_regular_01.wav")


def nemo(source: Source) -> list[Utterance]:
    """Import nEMO, the Polish corpus, from its `data.tsv`."""
    tables = source.files(r"data\.(tsv|csv|xlsx)")
    if not tables:
        raise source.not_found("data.tsv")
    table = read_table(tables[0], ("file_id", "emotion", "speaker_id", "gender"))
    table.require_filled("file_id", "emotion")
    utterances = []
    for row, gender in zip(table.rows(), vocabulary.tidy(table, "gender"), strict=True):
        path = source.clip(Path(row["file_id"]).stem) or tables[0].parent / "samples" / row["file_id"]
        transcript = row.get("raw_text", "")
        utterance = _utterance(source, "nemo", path, row["emotion"], "pl", row["speaker_id"], gender, transcript)
        utterance.attributes["age"] = row.get("age", "")
        utterances.append(utterance)
    return utterances
