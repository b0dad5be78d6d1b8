"""Deciding when two spellings are the same value, and applying the renamings that a user gives."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from raysearch.errors import UserError, suggest
from raysearch.text import as_key

_COLOUR_CODE = re.compile("\x1b\\[[0-9;]*m")  # left in text that was copied from a terminal
_WRAPPED = re.compile(r"""["'`*“‘„«「(\[{<|\s]*(.*?\w)["'`*”’“»」)\]}>|\s.,;:!。]*""")
_WHOLE_NUMBER = re.compile(r"\+?0*(\d+)(?:[.,]00?)?|(-[1-9]\d*)[.,]00?", re.ASCII)
_PLAIN = re.compile(r"[a-z][a-z\d]*|[1-9]\d*|\d+\.(?!00?$)\d+", re.ASCII)
_JOINT = re.compile(r"(?<=[^\W_])[ _\-–]+(?=[^\W_])")


def fold(value: str) -> str:
    """Return the value in lower case, with normalised characters and single spaces."""
    if value.isascii() and value.isprintable() and " " not in value:
        return value.lower()
    return " ".join(unicodedata.normalize("NFKC", _COLOUR_CODE.sub("", value).strip("\0")).lower().split())


def value_key(value: str) -> str:
    """Return a key that is equal for all spellings of one value.

    It is equal for `Anger.` and `**anger**`, for `7`, `07` and `7.0`, and for `non_binary` and `Non-binary`.
    """
    if _PLAIN.fullmatch(value):  # most values are, and a column may have millions
        return value
    text = fold(value)
    if text.isalpha():
        return text
    wrapped = _WRAPPED.fullmatch(text) if len(text) <= 200 else None
    if wrapped and not re.fullmatch(r"[<>].*\d", text):  # in a range such as `<30`, the bracket is part of the value
        text = wrapped[1]
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1] or number[2]
    return _JOINT.sub(" ", text)


def one_spelling(values: Iterable[str], known: Iterable[str] = ()) -> dict[str, str]:
    """Map each value to the spelling chosen for it: a `known` one, or else the first of the shortest."""
    keys = {value: value_key(value) for value in dict.fromkeys(values)}
    chosen = {keys[value]: value for value in sorted(keys, key=len)[::-1]}
    chosen |= {value_key(value): value for value in known}
    return {value: chosen[key] for value, key in keys.items()}


class Renaming:
    """A user's map from old values to new ones, which also records the keys that have matched.

    A plain key applies to `columns`. A key such as `gender:0` applies to the column that it names. `option` is what
    messages call the map.
    """

    def __init__(self, given: Mapping[str, str] | None = None, columns: Collection[str] = (), option: str = "") -> None:
        self._given = dict(given or {})
        self._columns = columns
        self._option = option
        self._keys_by_value = {value_key(key): key for key in self._given}
        self._keys_by_column_and_value: dict[tuple[str, str], str] = {}
        for key in self._given:
            column, colon, value = key.partition(":")
            if colon:
                self._keys_by_column_and_value[as_key(column), value_key(value)] = key
        self._used: dict[str, set[str]] = {}  # by key, the columns that it was found in
        self._seen: set[str] = set()  # the values of `columns`, to suggest for a key that matches nothing

    def __bool__(self) -> bool:
        return bool(self._given)

    def of(self, column: str, value: str) -> str | None:
        """Return the new name of a column's value, or None if it has none.

        Raises `UserError` if one key turns out to match in two columns.
        """
        if not self._given:
            return None
        normalised = value_key(value)
        key = self._keys_by_column_and_value.get((column, normalised))
        if column in self._columns:
            self._seen.add(fold(value))
            key = key or self._keys_by_value.get(normalised)
        if key is None:
            return None
        self._used.setdefault(key, set()).add(column)
        columns = sorted(self._used[key] - {"prediction"})
        if len(columns) > 1 and value_key(self._given[key]) != "unknown":
            raise UserError(f"{self._option}: {' and '.join(columns)} both have {key}. Write {columns[0]}:{key}.")
        return self._given[key]

    @property
    def kept(self) -> set[str]:
        """The values that are renamed to themselves, which is how a user says that they are meant as they stand."""
        kept = set()
        for key, new in self._given.items():
            after_column = key.partition(":")[2]
            if value_key(new) in (value_key(key), value_key(after_column)):
                kept.add(value_key(new))
        return kept

    @property
    def targets(self) -> set[str]:
        """The values that something is renamed to."""
        return set(map(value_key, self._given.values()))

    def idle(self) -> dict[str, str]:
        """Return a message for each key that has matched nothing so far."""
        choices = self._seen - {""}
        return {
            key: f"{self._option} has {key!r}, which matches nothing. {suggest(fold(key), choices)}"
            for key in self._given
            if key not in self._used
        }
