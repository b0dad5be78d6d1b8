"""When two cells hold the same value, and the renamings that a user gives."""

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
    if value.isascii() and value.isprintable() and " " not in value:
        return value.lower()
    return " ".join(unicodedata.normalize("NFKC", _COLOUR_CODE.sub("", value).strip("\0")).lower().split())


def sameness(value: str) -> str:
    """Equal for `Anger.` and `**anger**`, for `7`, `07` and `7.0`, and for `non_binary` and `Non-binary`."""
    if _PLAIN.fullmatch(value):  # most values are, and a column may have millions
        return value
    text = fold(value)
    if text.isalpha():
        return text
    if (wrapped := _WRAPPED.fullmatch(text[:200])) and len(text) <= 200 and not re.fullmatch(r"[<>].*\d", text):
        text = wrapped[1]
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1] or number[2]
    return _JOINT.sub(" ", text)


def one_spelling(values: Iterable[str], known: Iterable[str] = ()) -> dict[str, str]:
    """For each value, the spelling of all that are the same: a `known` one, or else the first of the shortest."""
    keys = {value: sameness(value) for value in dict.fromkeys(values)}
    chosen = {keys[value]: value for value in sorted(keys, key=len)[::-1]}
    chosen |= {sameness(value): value for value in known}
    return {value: chosen[key] for value, key in keys.items()}


class Renaming:
    """A user's map of values, for these columns. A key may name a column of its own, as `gender:0` does."""

    def __init__(self, given: Mapping[str, str] | None = None, columns: Collection[str] = (), option: str = "") -> None:
        self._given, self._columns, self._option = dict(given or {}), columns, option
        self._plain = {sameness(key): key for key in self._given}
        parts = {key: key.partition(":") for key in self._given if ":" in key}
        self._named = {(as_key(column), sameness(value)): key for key, (column, _, value) in parts.items()}
        self._used: dict[str, set[str]] = {}  # by key, the columns that it was found in
        self._seen: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._given)

    def of(self, column: str, value: str) -> str | None:
        if not self._given:
            return None
        own, is_mine = sameness(value), column in self._columns
        self._seen |= {fold(value)} if is_mine else set()
        key = self._named.get((column, own)) or (self._plain.get(own) if is_mine else None)
        if key is None:
            return None
        self._used.setdefault(key, set()).add(column)
        if len(columns := sorted(self._used[key] - {"prediction"})) > 1 and sameness(self._given[key]) != "unknown":
            raise UserError(f"{self._option}: {' and '.join(columns)} both have {key}. Write {columns[0]}:{key}.")
        return self._given[key]

    @property
    def kept(self) -> set[str]:
        """The values that are renamed to themselves, which says that they are meant as they stand."""
        pairs = ((sameness(key), sameness(key.partition(":")[2]), sameness(new)) for key, new in self._given.items())
        return {new for key, inner, new in pairs if new in (key, inner)}

    @property
    def targets(self) -> set[str]:
        return set(map(sameness, self._given.values()))

    def idle(self) -> dict[str, str]:
        """A sentence for each key that has matched nothing."""
        choices = self._seen - {""}
        return {
            key: f"{self._option} has {key!r}, which matches nothing. {suggest(fold(key), choices)}"
            for key in self._given
            if key not in self._used
        }
