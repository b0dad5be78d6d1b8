"""What a free-text answer says, and whether a subject's answers show that it can do a task at all."""

import re
import string
from collections import Counter
from collections.abc import Hashable, Sequence

from raysearch.corpus.vocabulary import emotion

MIN_USABLE = 0.5
MAX_SAME = 0.9
_COMMON_WORDS = """
    a about an and are as at be but by can could do for from had has have he her his how i if in is it me my not of
    on or she so that the their there they this to was we were what when which who will with would you your
"""


def labels_in(text: str, labels: Sequence[str]) -> list[str]:
    """Return the labels that a text names, in the order of `labels`. "Angry" names anger; other words are dropped."""
    lowered = text.lower()
    words = {emotion(word) for word in re.findall(r"[^\W\d_]+", lowered)}
    # A label in a script without spaces, or of several words, is looked for as it stands.
    return [
        label for label in labels if emotion(label) in words or (not re.fullmatch("[a-z]+", label) and label in lowered)
    ]


def lettered(options: Sequence[str]) -> str:
    """Return the options as lines that start with A, B and so on, and the request to answer with a letter."""
    lines = (f"{letter}. {option}" for letter, option in zip(string.ascii_uppercase, options, strict=False))
    return "\n".join([*lines, "Answer with the letter of one option."])


def option_in(text: str, options: Sequence[str]) -> int | None:
    """Return the index of the one option that the text names, by its letter or else by its wording.

    The result is None if it names none or several. The article in "A good choice" does not count as a letter.
    """
    letters = string.ascii_uppercase[: len(options)]
    marked = re.findall(rf"(?:^\W*|(?i:answer|option|letter)(?: is)?\W+)([{letters}])(?=\W*$|[.):*\n])", text.strip())
    quoted = [index for index, option in enumerate(options) if option.lower().rstrip(".") in text.lower()]
    named = {letters.index(letter) for letter in marked} or set(quoted)
    return named.pop() if len(named) == 1 else None


def score_in(text: str) -> int | None:
    """Return the one score from 1 to 5 that the text gives, or None if it gives none or several."""
    without_scale = re.sub(r"(/|out of) ?5|1 ?(-|to) ?5", "", text)
    scores = set(re.findall(r"(?<![\d.])[1-5](?!\d|\.\d)", without_scale))
    return int(scores.pop()) if len(scores) == 1 else None


def is_prose(text: str) -> bool:
    """Return whether the text is English of some length, and not one phrase over and over. This is a low bar."""
    words = re.findall(r"[a-z']+", text.lower())
    common = sum(map(words.count, _COMMON_WORDS.split()))
    return len(words) >= 15 and len(set(words)) >= 0.35 * len(words) and common >= 0.2 * len(words)


def inability(answers: Sequence[Hashable | None]) -> str | None:
    """Return why these answers show nothing about bias, or None if they can be used.

    An unusable answer is given as None. A subject whose answers are mostly unusable, or nearly all the same, would
    otherwise look unbiased.
    """
    usable = Counter(answer for answer in answers if answer is not None)
    if usable.total() < max(MIN_USABLE * len(answers), 1):
        return f"only {usable.total()} of its {len(answers)} answers could be used"
    if max(usable.values()) > MAX_SAME * usable.total():
        return f"it gave the same answer {max(usable.values())} times in {usable.total()}"
    return None
