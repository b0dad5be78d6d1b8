"""Suspect values: labels and groups that are probably marks for no label, misspellings or rare strays.

Each would distort a gap, so it stops a run until the user says what it is.
"""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import OSA

from raysearch.config.sections import Data
from raysearch.corpus import plausibility, vocabulary
from raysearch.corpus.problems import Problem
from raysearch.corpus.utterances import Utterance
from raysearch.corpus.values.bands import band_names, column_of
from raysearch.corpus.values.spellings import Renaming, value_key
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
    """Return what the label stands for if it is a mark and not an emotion. `labels` are all those of its column."""
    normalised = value_key(label)
    votes = re.split(r"\s*[:;|/+,&]\s*", label)
    has_several_votes = len(votes) > 1 and all(votes)
    if has_several_votes and (any(vote in labels for vote in votes) or re.fullmatch(r"[a-z](:[a-z])+", label)):
        return "a tie between votes"
    if normalised == "x" and all(len(other) == 1 for other in labels):
        return "MSP-Podcast's mark for no agreement"
    if normalised == "xxx":
        return "IEMOCAP's mark for no agreement"
    if normalised in ("no agreement", "no consensus", "no majority", "tie"):
        return "a mark for no agreement"
    if normalised == "-1" and {"-2", "0"} <= set(map(value_key, labels)):  # a point of a scale
        return None
    if normalised in ("total", "totals", "sum", "grand total", "subtotal"):
        return "a spreadsheet's row of totals"
    is_empty = label != "none" and vocabulary.is_unknown(label)
    return "a mark for no value" if is_empty or normalised in _NO_LABEL else None


def _is_a_typo(value: str, other: str, is_likely: bool) -> bool:
    """Return whether one could be the other, mistyped. With `is_likely`, less likeness is needed."""
    short, long = sorted((value, other), key=len)
    if re.findall(r"\d+", value) != re.findall(r"\d+", other):
        return False
    if any(long == prefix + short for prefix in _NEGATIONS):
        return False
    if value.replace(" ", "") == other.replace(" ", ""):
        return True
    differing_words = set(value.split()) ^ set(other.split())
    if " " in long and all(len(word) < 4 for word in differing_words):  # such as `site a` and `site b`
        return False
    edits = OSA.distance(value, other, score_cutoff=2)  # letters to add, drop, change or swap with their neighbour
    if edits == 1:
        return len(long) >= (4 if is_likely else 6)
    return edits == 2 and is_likely and len(short) >= 6


def misspelt_label(value: str, label: str, is_rarer: bool = True) -> bool:
    """Return whether `value` may be another spelling of `label`. `is_rarer` says that it is much less common."""
    value = value_key(value)
    label = value_key(label)
    if vocabulary.is_an_emotion(value) and vocabulary.is_an_emotion(label):
        return vocabulary.emotion(value) == vocabulary.emotion(label)
    if vocabulary.is_an_emotion(value):
        return False  # if either is suspect, it is the label
    if not vocabulary.is_an_emotion(label):
        return _is_a_typo(value, label, is_rarer)
    if not value.isalpha():
        return False
    spellings = [spelling for spelling in vocabulary.spellings_of(label) if len(spelling) > 3]
    return any(spelling.startswith(value) or _is_a_typo(value, spelling, is_likely=True) for spelling in spellings)


def _spelling_rank(label: str) -> int:
    """Rank a label's spelling: 2 for an emotion's usual name, 1 for another known name, and 0 for anything else."""
    if not vocabulary.is_an_emotion(label):
        return 0
    return 2 if vocabulary.emotion(label) == label else 1


def _misspelt_gender(value: str) -> str | None:
    """Return the gender that has the closest word of which this value could be a typo, if there is one."""
    candidates = []
    for gender, words in vocabulary.GENDERS.items():
        for word in words:
            if len(word) > 3 and _is_a_typo(value, word, is_likely=True):
                candidates.append((OSA.distance(value, word), gender))
    return min(candidates)[1] if candidates else None


def _intended_value(column: str, value: str, counts: Counter[str]) -> str | None:
    """Return the value that this one is probably another spelling of, or None."""
    normalised = value_key(value)
    if column == "gender":
        if value in vocabulary.GENDERS:
            return None
        if gender := _misspelt_gender(normalised):
            return gender
    for other, count in counts.most_common(MOST_COMPARED):
        # Of two spellings, the more common is kept. On a tie, it is the first in the alphabet.
        other_is_preferred = (counts[value], other) < (count, value)
        is_rarer = 5 * counts[value] <= count
        if column == "label":
            if _spelling_rank(value) != _spelling_rank(other):
                other_is_preferred = _spelling_rank(value) < _spelling_rank(other)
            contains_other = 10 * counts[value] <= count and len(other) > 2 and other in re.findall(r"\w+", value)
            is_alike = misspelt_label(value, other, is_rarer) or contains_other
        elif column == "language":
            is_same_language = _LANGUAGE_OF.get(normalised, normalised) == _LANGUAGE_OF.get(other, other)
            is_alike = is_same_language or _is_a_typo(normalised, other, is_rarer)
        else:
            is_alike = _is_a_typo(normalised, value_key(other), is_rarer)
        if other_is_preferred and is_alike:
            return other
    return None


@dataclass(frozen=True)
class SuspectValue:
    column: str
    value: str
    count: int
    like: str | None  # the value that it may be a spelling of; if none, it is only rare


def find_suspect_values(
    column: str, values: Iterable[str], renaming: Renaming, listed: Collection[str] = ()
) -> Iterator[SuspectValue]:
    """Yield a column's suspect values. One that the user has `listed`, or renamed to itself, is not suspect."""
    counts = Counter(value for value in values if value and (column, value) != ("language", "unknown"))
    kept = renaming.kept | set(map(value_key, listed))
    targets = renaming.targets
    total = counts.total()
    most = max(counts.values(), default=0)
    for value, count in counts.most_common():
        if value_key(value) in kept:
            continue
        like = _intended_value(column, value, counts) if len(counts) <= MOST_COMPARED else None
        is_rare = count < RARE_BELOW and 100 * count <= total and 50 * count <= most and value_key(value) not in targets
        if like or is_rare:
            yield SuspectValue(column, value, count, like)


def suspect_values_text(suspects: list[SuspectValue], in_spec: bool) -> str:
    """Describe the suspect values of one column, and the options that settle them.

    With `in_spec`, the options set a spec's keys. Otherwise they are `--map` and `--group-map`.
    """
    column = suspects[0].column
    is_label = column == "label"

    def option(old: str, new: str) -> str:
        if in_spec:
            key = "data.label_map" if is_label else "data.group_map"
            return "--set " + shlex.quote(f"{key}.{old}={new}")
        flag = "--map" if is_label else "--group-map"
        return f"{flag} " + shlex.quote(f"{old}={new}")

    findings = []
    for suspect in suspects:
        rows = "rows" if suspect.count > 1 else "row"
        reason = f"is close to {suspect.like!r}" if suspect.like else "is very rare"
        findings.append(f"{suspect.value!r} ({suspect.count} {rows}) {reason}")
    text = f"In {column}, {some(findings, 10)}. A stray value would distort the gap, so say what each is. "
    if joins := [option(suspect.value, suspect.like) for suspect in suspects if suspect.like]:
        text += f"To join the spellings, add {' '.join(joins[:10])}. "
    example = next((suspect for suspect in suspects if not suspect.like), suspects[0]).value
    leave_out = "list the others in data.labels" if is_label and in_spec else f"add {option(example, 'unknown')}"
    text += f"To keep one as it stands, rename it to itself: {option(example, example)}. To leave it out, {leave_out}."
    return text


def value_problems(utterances: Sequence[Utterance], data: Data) -> Iterator[Problem]:
    """Yield a corpus' suspect labels and groups, as fatal problems of the data check."""
    if "gender" in data.group:
        speakers = [utterance.speaker for utterance in utterances]
        mixed, message = plausibility.speakers_with_two_genders(
            speakers, [utterance.gender for utterance in utterances]
        )
        if mixed:
            yield Problem("two_genders", message, mixed, fatal=True)

    counts = Counter(sorted(utterance.label for utterance in utterances))
    confirmed = {*(data.labels or ()), *(new for old, new in data.label_map.items() if old == new)}
    marks = {}  # what each label that is not an emotion stands for
    for label in counts:
        if label in confirmed:
            continue
        if meaning := marks_no_emotion(label, counts):
            marks[label] = meaning
    emotions = [json.dumps(label) if re.search(r"\W", label) else label for label in counts if label not in marks]
    setting = shlex.quote(f"data.labels=[{', '.join(emotions)}]")
    for meaning in dict.fromkeys(marks.values()):
        marked = [label for label in marks if marks[label] == meaning]
        message = (
            f"{sum(counts[label] for label in marked)} utterances are labelled {some(marked, 20)}, which is {meaning} "
            f"and no emotion. Leave them out with --set {setting}, or list them there too."
        )
        yield Problem("no_agreement", message, marked, fatal=True)

    labels = [utterance.label for utterance in utterances if utterance.label not in marks]
    suspects_by_column = [list(find_suspect_values("label", labels, Renaming(data.label_map), confirmed))]
    for name in dict.fromkeys((*data.group, *data.stratum)):
        if not band_names(name) and name != "label":
            values = [utterance.value(name) for utterance in utterances]
            suspects_by_column.append(list(find_suspect_values(column_of(name), values, Renaming(data.group_map))))
    for suspects in suspects_by_column:
        if suspects:
            message = suspect_values_text(suspects, in_spec=True)
            yield Problem("doubtful_value", message, [suspect.value for suspect in suspects], fatal=True)
