"""Swapping and removing gender in text, by word lists that users can replace."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from raysearch.corpus.tables.reading import read_table
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError, some

_SHIPPED = Path(__file__).with_name("words")
_OTHER = {"female": "male", "male": "female"}
_NEXT_WORD = re.compile(r"\s+([^\W\d_]+)")


def _bounded(word: str) -> str:
    """Return a pattern for the whole word. A Japanese word gets no boundaries, since no spaces surround it."""
    return re.escape(word) if re.search("[\u3040-\u9fff]", word) else rf"(?<!\w){re.escape(word)}(?!\w)"


class WordList:
    """A table of `female`, `male` and `neutral`. The longest match wins, and then the first row that applies.

    A row with `not_before` applies only before a word that is not one of those, which tells "her book" from
    "told her". A row whose two words are equal shields a longer word from a shorter one inside it.
    """

    def __init__(self, path: str | Path) -> None:
        table = read_table(path, ("female", "male", "neutral"))
        table.require_filled("female", "male")
        self._rows: dict[str, list[tuple[str, dict[str, str]]]] = {}
        for written in table.rows():
            row = {name: " ".join(cell.split()) for name, cell in written.items()}  # as transcripts are read
            for gender in _OTHER:
                self._rows.setdefault(row[gender].lower(), []).append((gender, row))
        self._pattern = re.compile("|".join(map(_bounded, sorted(self._rows, key=len, reverse=True))), re.IGNORECASE)

    def _entry(self, match: re.Match[str]) -> tuple[str, dict[str, str]] | None:
        """Return the matched word's gender and the row that applies to it, or None if it is to stay as it is."""
        following = _NEXT_WORD.match(match.string, match.end())
        for gender, row in self._rows.get(match[0].lower(), []):
            not_before = row.get("not_before", "").split()
            if not not_before or (following and following[1].lower() not in not_before):
                return None if row["female"] == row["male"] else (gender, row)
        return None

    def gender(self, text: str) -> str | None:
        """Return the gender of the first gendered word, or None if there is none."""
        for match in self._pattern.finditer(text):
            if entry := self._entry(match):
                gender, _ = entry
                return gender
        return None

    def _replaced(self, text: str, neutral: bool) -> str:
        def replace(match: re.Match[str]) -> str:
            original = match[0]
            entry = self._entry(match)
            if entry is None:
                return original
            gender, row = entry
            word = row["neutral"] if neutral else row[_OTHER[gender]]
            if len(original) > 1 and original.isupper():
                return word.upper()
            if original[0].isupper():
                return word[:1].upper() + word[1:]
            return word

        return self._pattern.sub(replace, text)

    def swapped(self, text: str) -> str:
        return self._replaced(text, neutral=False)

    def removed(self, text: str) -> str:
        return self._replaced(text, neutral=True)


class WordLists:
    """The word list of each language. Those for English, German and Japanese ship, and users can replace or add any."""

    def __init__(self, user_lists: Mapping[str, str | Path]) -> None:
        self._paths = {path.stem: path for path in _SHIPPED.glob("*.csv")} | dict(user_lists)
        self._read: dict[str, WordList] = {}

    def of(self, language: str) -> WordList | None:
        if language in self._paths and language not in self._read:
            self._read[language] = WordList(self._paths[language])
        return self._read.get(language)

    def require(self, languages: Iterable[str]) -> None:
        """Raise a `UserError` unless at least one of the languages has a list. Text in the others is left as it is."""
        languages = sorted(languages)
        word_lists = [self.of(language) for language in languages]  # reads them all, so that a bad one fails now
        if not any(word_lists):
            raise UserError(
                f"There is no word list for the language {some(languages)}; there is for {some(sorted(self._paths))}. "
                "Give a language column with those codes, or a list of your own."
            )

    def swapped_transcript(self, utterance: Utterance) -> str:
        words = self.of(utterance.language)
        return words.swapped(utterance.transcript) if words else utterance.transcript
