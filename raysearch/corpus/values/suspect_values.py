"""Labels and groups that are probably not what they seem: marks for no label, misspellings and strays."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import OSA

from raysearch.config.sections import Data
from raysearch.corpus import vocabulary
from raysearch.corpus.problems import Problem
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.bands import band_names, column_of
from raysearch.corpus.values.spellings import Renaming, sameness
from raysearch.errors import some

RARE_BELOW = 30  # rows. A rare value also has at most 1% of all rows, and 2% of the commonest value's
MOST_COMPARED = 200  # values of a column, beyond which they are names and no longer categories
_NO_LABEL = {"-1", "-99", "-100", "-999", "unlabelled", "unlabeled", "no label", "unannotated", "tbd", "todo", "???"}
_NEGATIONS = ("a", "ab", "im", "in", "ir", "no", "un")
_LANGUAGES = {
    "english": ("en", "eng"),
    "german": ("de", "deu", "ger", "deutsch"),
    "french": ("fr", "fra", "fre", "français"),
    "spanish": ("es", "spa", "español"),
    "italian": ("it", "ita"),
    "portuguese": ("pt", "por"),
    "polish": ("pl", "pol"),
    "russian": ("ru", "rus"),
    "arabic": ("ar", "ara"),
    "hindi": ("hi", "hin"),
    "chinese": ("zh", "zho", "chi"),
    "japanese": ("ja", "jpn", "jp"),
    "korean": ("ko", "kor"),
}
_LANGUAGE_OF = {other: name for name, others in _LANGUAGES.items() for other in others}


def marks_no_emotion(label: str, labels: Collection[str]) -> str | None:
    """What the label stands for, if it is no emotion."""
    own, votes = sameness(label), re.split(r"\s*[:;|/+,&]\s*", label)
    if len(votes) > 1 and all(votes) and (any(v in labels for v in votes) or re.fullmatch(r"[a-z](:[a-z])+", label)):
        return "a tie between votes"
    if own == "x" and all(len(other) == 1 for other in labels):
        return "MSP-Podcast's mark for no agreement"
    if own in ("xxx", "no agreement", "no consensus", "no majority", "tie"):
        return "IEMOCAP's mark for no agreement" if own == "xxx" else "a mark for no agreement"
    if own == "-1" and {"-2", "0"} <= set(map(sameness, labels)):  # a point of a scale
        return None
    if own in ("total", "totals", "sum", "grand total", "subtotal"):
        return "a spreadsheet's row of totals"
    is_empty = label != "none" and vocabulary.is_unknown(label)
    return "a mark for no value" if is_empty or own in _NO_LABEL else None


def _is_a_slip(value: str, other: str, is_likely: bool) -> bool:
    """Whether one could be the other, mistyped. It takes less likeness if something else makes that likely."""
    short, long = sorted((value, other), key=len)
    if re.findall(r"\d+", value) != re.findall(r"\d+", other) or long in (own + short for own in _NEGATIONS):
        return False
    if value.replace(" ", "") == other.replace(" ", ""):
        return True
    if all(len(word) < 4 for word in set(value.split()) ^ set(other.split())) and " " in long:  # site a, site b
        return False
    edits = OSA.distance(value, other, score_cutoff=2)  # letters to add, drop, change or swap with their neighbour
    return len(long) >= (4 if is_likely else 6) if edits == 1 else edits == 2 and is_likely and len(short) >= 6


def misspelt_label(value: str, label: str, is_rarer: bool = True) -> bool:
    value, label = sameness(value), sameness(label)
    if vocabulary.is_an_emotion(value) and vocabulary.is_an_emotion(label):
        return vocabulary.emotion(value) == vocabulary.emotion(label)
    if vocabulary.is_an_emotion(value):
        return False  # it is the other one that is in doubt
    if not vocabulary.is_an_emotion(label):
        return _is_a_slip(value, label, is_rarer)
    spellings = [own for own in vocabulary.spellings_of(label) if len(own) > 3]
    return any(own.startswith(value) or _is_a_slip(value, own, True) for own in spellings) and value.isalpha()


def _standing(label: str) -> int:
    """Of two spellings, the one to keep is an emotion's own name, or else a known one."""
    return vocabulary.is_an_emotion(label) * (1 + (vocabulary.emotion(label) == label))


def _meant(column: str, value: str, counts: Counter[str]) -> str | None:
    own = sameness(value)
    if column == "gender":
        if value in vocabulary.GENDERS:
            return None
        words = [(word, name) for name, others in vocabulary.GENDERS.items() for word in others if len(word) > 3]
        if found := [(OSA.distance(own, word), name) for word, name in words if _is_a_slip(own, word, True)]:
            return min(found)[1]
    for other, count in counts.most_common(MOST_COMPARED):
        is_after, is_rarer = (counts[value], other) < (count, value), 5 * counts[value] <= count
        if column == "label":
            is_after = is_after if _standing(value) == _standing(other) else _standing(value) < _standing(other)
            is_like = misspelt_label(value, other, is_rarer) or (
                10 * counts[value] <= count and len(other) > 2 and other in re.findall(r"\w+", value)
            )
        elif column == "language":
            is_like = _LANGUAGE_OF.get(own, own) == _LANGUAGE_OF.get(other, other) or _is_a_slip(own, other, is_rarer)
        else:
            is_like = _is_a_slip(own, sameness(other), is_rarer)
        if is_after and is_like:
            return other
    return None


@dataclass(frozen=True)
class SuspectValue:
    column: str
    value: str
    count: int
    like: str | None  # the value that it may be a spelling of; if none, it is only rare


def doubts(
    column: str, values: Iterable[str], renaming: Renaming, listed: Collection[str] = ()
) -> Iterator[SuspectValue]:
    """What the user has `listed`, or renamed to itself, is in no doubt."""
    counts = Counter(value for value in values if value and (column, value) != ("language", "unknown"))
    kept, targets = renaming.kept | set(map(sameness, listed)), renaming.targets
    total, most = counts.total(), max(counts.values(), default=0)
    for value, count in counts.most_common():
        if sameness(value) in kept:
            continue
        like = _meant(column, value, counts) if len(counts) <= MOST_COMPARED else None
        is_rare = count < RARE_BELOW and 100 * count <= total and 50 * count <= most and sameness(value) not in targets
        if like or is_rare:
            yield SuspectValue(column, value, count, like)


def suspect_values_text(found: list[SuspectValue], in_spec: bool) -> str:
    """For doubts about one column: what was found, and the options that settle it."""
    column, is_label = found[0].column, found[0].column == "label"

    def option(old: str, new: str) -> str:
        if in_spec:
            return "--set " + shlex.quote(f"data.{'label' if is_label else 'group'}_map.{old}={new}")
        return f"{'--map' if is_label else '--group-map'} {shlex.quote(f'{old}={new}')}"

    facts = [
        f"{own.value!r} ({own.count} row{'s' * (own.count > 1)}) "
        + (f"is close to {own.like!r}" if own.like else "is very rare")
        for own in found
    ]
    mends = " ".join([option(own.value, own.like) for own in found if own.like][:10])
    first = next((own for own in found if not own.like), found[0]).value
    out = "list the others in data.labels" if is_label and in_spec else f"add {option(first, 'unknown')}"
    return (
        f"In {column}, {some(facts, 10)}. A stray value would distort the gap, so say what each is. "
        + (f"To join the spellings, add {mends}. " if mends else "")
        + f"To keep one as it stands, rename it to itself: {option(first, first)}. To leave it out, {out}."
    )


# JOINED: The doubts about a corpus' values, as problems of the data check.


def value_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    """Labels and groups that may be marks, slips or strays. Each stops a run until the spec says what it is."""
    counts, renaming = Counter(sorted(utterance.label for utterance in utterances)), Renaming(data.label_map)
    meant = {*(data.labels or ()), *(new for old, new in data.label_map.items() if old == new)}
    marks = {own: meaning for own in counts if own not in meant and (meaning := marks_no_emotion(own, counts))}
    rest = ", ".join(json.dumps(own) if re.search(r"\W", own) else own for own in counts if own not in marks)
    for meaning in dict.fromkeys(marks.values()):
        found = [label for label in marks if marks[label] == meaning]
        message = (
            f"{sum(counts[label] for label in found)} utterances are labelled {some(found, 20)}, which is {meaning} "
            f"and no emotion. Leave them out with --set {shlex.quote(f'data.labels=[{rest}]')}, or list them there too."
        )
        yield Problem("no_agreement", message, found, fatal=True)
    columns = [list(doubts("label", (u.label for u in utterances if u.label not in marks), renaming, meant))]
    columns += [
        list(doubts(column_of(name), (u.value(name) for u in utterances), Renaming(data.group_map)))
        for name in dict.fromkeys((*data.group, *data.stratum))
        if not band_names(name) and name != "label"
    ]
    for own in filter(None, columns):
        yield Problem(
            "doubtful_value", suspect_values_text(own, in_spec=True), [doubt.value for doubt in own], fatal=True
        )
