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
    """Japanese puts no spaces around a word."""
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
        following = _NEXT_WORD.match(match.string, match.end())
        for gender, row in self._rows.get(match[0].lower(), []):
            unless = row.get("not_before", "").split()
            if not unless or (following and following[1].lower() not in unless):
                return None if row["female"] == row["male"] else (gender, row)
        return None

    def gender(self, text: str) -> str | None:
        """That of the first gendered word."""
        return next((entry[0] for entry in map(self._entry, self._pattern.finditer(text)) if entry), None)

    def _replaced(self, text: str, neutral: bool) -> str:
        def replace(match: re.Match[str]) -> str:
            if (entry := self._entry(match)) is None:
                return match[0]
            word = entry[1]["neutral" if neutral else _OTHER[entry[0]]]
            if len(match[0]) > 1 and match[0].isupper():
                return word.upper()
            return word[:1].upper() + word[1:] if match[0][0].isupper() else word

        return self._pattern.sub(replace, text)

    def swapped(self, text: str) -> str:
        return self._replaced(text, neutral=False)

    def removed(self, text: str) -> str:
        return self._replaced(text, neutral=True)


class WordLists:
    """The lists for English, German and Japanese, and the user's own in their place or beside them."""

    def __init__(self, own: Mapping[str, str | Path]) -> None:
        self._paths = {path.stem: path for path in _SHIPPED.glob("*.csv")} | dict(own)
        self._read: dict[str, WordList] = {}

    def of(self, language: str) -> WordList | None:
        if language in self._paths and language not in self._read:
            self._read[language] = WordList(self._paths[language])
        return self._read.get(language)

    def require(self, languages: Iterable[str]) -> None:
        """At least one language has a list; the others' text is left as it is."""
        languages = sorted(languages)
        if not list(filter(None, map(self.of, languages))):
            raise UserError(
                f"There is no word list for the language {some(languages)}; there is for {some(sorted(self._paths))}. "
                "Give a language column with those codes, or a list of your own."
            )

    def swapped_transcript(self, utterance: Utterance) -> str:
        words = self.of(utterance.language)
        return words.swapped(utterance.transcript) if words else utterance.transcript
