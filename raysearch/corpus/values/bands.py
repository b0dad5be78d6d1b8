"""A numeric attribute, cut into bands.

The cuts are part of the attribute's name: `age:30,50` means three bands of the column `age`, on any data.
"""

import bisect
import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from raysearch.errors import UserError, some
from raysearch.text import as_key

BANDS = 3
MOST_CODES = 6  # a column with no more numbers than this holds codes, and each is a group
EACH = "each"  # in place of cuts: every value is a group, however many there are
_CUT = r"-?\d+(?:\.\d+)?"
_NAME = re.compile(rf"(.+?)\s*:[\s_]*({EACH}|{_CUT}(?:\s*,[\s_]*{_CUT})*)", re.ASCII)
_NUMBER = re.compile(r"[-+]?(?!\d{1,3},\d{3}$)(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d\d?)?", re.ASCII)
_NO_ANSWER = {-1, -9, -99, -999, 999, 9999}  # as surveys code it


def attribute_names(written: Iterable[str]) -> list[str]:
    """In one spelling. YAML splits `[gender, age:30,50]` at every comma, so a number joins the cuts before it."""
    names: list[str] = []
    for name in (str(own).strip() for own in written):
        if names and _NAME.fullmatch(names[-1]) and re.fullmatch(_CUT, name):
            names[-1] += f",{name}"
        elif match := _NAME.fullmatch(name):
            names.append(f"{as_key(match[1])}:{re.sub('[ _]', '', match[2])}")
        else:
            names.append(as_key(name))
    return names


@functools.lru_cache(maxsize=256)
def _parts(name: str) -> tuple[str, tuple[float, ...]]:
    if not (match := _NAME.fullmatch(name)):
        return name, ()
    return match[1], tuple(sorted({float(cut) for cut in re.findall(_CUT, match[2])}))


def column_of(name: str) -> str:
    return _parts(name)[0]


def _number(value: str) -> float | None:
    text = value if value.isascii() else unicodedata.normalize("NFKC", value).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _written(cut: float) -> str:
    return f"{cut:.10f}".rstrip("0").rstrip(".")


@functools.lru_cache(maxsize=256)
def band_names(name: str) -> tuple[str, ...]:
    """From the lowest up, which is also their order as text. Empty if the name has no cuts."""
    column, cuts = _parts(name)
    if not cuts:
        return ()
    for width in (0, len(str(int(cuts[-1])))):  # 8 becomes 08 only where it would sort after 16
        ends = ["0" * (width - len(str(int(cut)))) * (cut >= 0) + _written(cut) for cut in cuts]
        inner = (f"from {low} to under {high}" for low, high in itertools.pairwise(ends))
        names = [f"{column} {band}" for band in (f"below {ends[0]}", *inner, f"from {ends[-1]} up")]
        if names == sorted(names):
            break
    return tuple(names)


def group_of(name: str, value: str) -> str:
    """The band of a value of the name's column, or the value itself if the name has no cuts. Empty is unknown."""
    column, cuts = _parts(name)
    if not cuts or not value:
        return value
    if (number := _number(value)) is None:
        raise UserError(
            f"{column} is cut into bands, and {value!r} is no number. Write one, or say what it is, as in "
            f"--group-map '{value}=unknown' (data.group_map in a spec). {column}:{EACH} makes every value a group."
        )
    return band_names(name)[bisect.bisect_right(cuts, number)]


def with_cuts(name: str, values: Sequence[str], speakers: Sequence[str] = ()) -> str:
    """The name, with cuts if it has none and its column holds many numbers. Bands have about as many speakers each."""
    column, cuts = _parts(name)
    numbers = {value: number for value in set(values) if (number := _number(value)) is not None}
    distinct = sorted(set(numbers.values()))
    is_open = column == name and len(distinct) > max(MOST_CODES, len(set(values) - {"", *numbers}))
    if not (is_open or cuts):
        return name
    rest = [number for number in distinct if number not in _NO_ANSWER]
    if (
        rest
        and rest[0] >= 0
        and (marks := [own for own in distinct if own in _NO_ANSWER and not 0 < own < 3 * rest[-1]])
    ):
        raise UserError(
            f"{column} has {_written(marks[0])}, which surveys write for no answer. If it means that, empty those "
            f"cells or add --group-map={_written(marks[0])}=unknown (data.group_map in a spec)."
        )
    if cuts:
        return name
    people = {(who or row, own) for row, (who, own) in enumerate(itertools.zip_longest(speakers, values))}
    counts = Counter(numbers[own] for _, own in people if own in numbers)
    below = list(itertools.accumulate(counts[number] for number in distinct))[:-1]  # of each number but the least
    found: list[int] = []
    for left in range(BANDS, 1, -1):  # each band takes its share of those that remain
        taken, first = (below[found[-1]], found[-1] + 1) if found else (0, 0)
        wanted = taken + (counts.total() - taken) / left
        found += sorted(range(first, len(below)), key=lambda at: abs(below[at] - wanted))[:1]
    return f"{column}:{','.join(_written(_roundest(distinct[at], distinct[at + 1])) for at in found)}"


def _roundest(low: float, high: float) -> float:
    """A cut with few decimals, above `low` and up to `high`."""
    return next((cut for digits in range(10) if low < (cut := high * 10**digits // 1 / 10**digits) <= high), high)


def groups_of(name: str, values: Sequence[str], speakers: Sequence[str] = ()) -> tuple[str, list[str]]:
    """The attribute's name with its cuts, which gives the same bands on later data, and each value's group."""
    name = with_cuts(attribute_names([name])[0], values, speakers)
    return name, [group_of(name, value) for value in values]


def bands_text(name: str, groups: Sequence[str], speakers: Sequence[str] = ()) -> str | None:
    """A sentence on the bands and their sizes. None if the name has no cuts."""
    if not (names := band_names(name)):
        return None
    is_named = bool(speakers) and all(speakers)
    sizes = Counter(group for group, _ in set(zip(groups, speakers, strict=True))) if is_named else Counter(groups)
    bands = [f"{band} ({sizes[band]} {'speakers' if is_named else 'rows'})" for band in names]
    return f"{column_of(name)} is cut into bands: {some(bands, 10)}. Write other cuts in the form {name}."
