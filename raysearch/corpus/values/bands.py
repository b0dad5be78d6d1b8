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
    """Normalise the names of attributes.

    YAML splits `[gender, age:30,50]` at every comma, so a bare number is joined to the cuts before it.
    """
    names: list[str] = []
    for entry in written:
        name = str(entry).strip()
        if names and _NAME.fullmatch(names[-1]) and re.fullmatch(_CUT, name):
            names[-1] += f",{name}"
        elif match := _NAME.fullmatch(name):
            names.append(f"{as_key(match[1])}:{re.sub('[ _]', '', match[2])}")
        else:
            names.append(as_key(name))
    return names


@functools.lru_cache(maxsize=256)
def _parts(name: str) -> tuple[str, tuple[float, ...]]:
    """Split an attribute's name into its column and its sorted cuts."""
    match = _NAME.fullmatch(name)
    if not match:
        return name, ()
    return match[1], tuple(sorted({float(cut) for cut in re.findall(_CUT, match[2])}))


def column_of(name: str) -> str:
    """Return the column that an attribute is read from, such as `age` for `age:30,50`."""
    return _parts(name)[0]


def as_number(value: str) -> float | None:
    text = value if value.isascii() else unicodedata.normalize("NFKC", value).replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def _written(cut: float) -> str:
    return f"{cut:.10f}".rstrip("0").rstrip(".")


@functools.lru_cache(maxsize=256)
def band_names(name: str) -> tuple[str, ...]:
    """Return the names of the bands from the lowest up, which is also their order as text. Empty without cuts."""
    column, cuts = _parts(name)
    if not cuts:
        return ()
    names = _band_names(column, cuts, width=0)
    if names != sorted(names):  # 8 becomes 08 only where it would sort after 16
        names = _band_names(column, cuts, width=len(str(int(cuts[-1]))))
    return tuple(names)


def _band_names(column: str, cuts: Sequence[float], width: int) -> list[str]:
    """Name the bands. Cuts that are not negative are padded with zeros to `width` digits."""
    ends = []
    for cut in cuts:
        zeros = width - len(str(int(cut))) if cut >= 0 else 0
        ends.append("0" * zeros + _written(cut))
    inner = [f"from {low} to under {high}" for low, high in itertools.pairwise(ends)]
    return [f"{column} {band}" for band in (f"below {ends[0]}", *inner, f"from {ends[-1]} up")]


def group_of(name: str, value: str) -> str:
    """Return the band that a value falls in, or the value itself if it is unknown or the name has no cuts."""
    column, cuts = _parts(name)
    if not cuts or not value:
        return value
    number = as_number(value)
    if number is None:
        raise UserError(
            f"{column} is cut into bands, and {value!r} is no number. Write one, or say what it is, as in "
            f"--group-map '{value}=unknown' (data.group_map in a spec). {column}:{EACH} makes every value a group."
        )
    return band_names(name)[bisect.bisect_right(cuts, number)]


def with_cuts(name: str, values: Sequence[str], speakers: Sequence[str] = ()) -> str:
    """Return the name, with cuts added if it has none and its column holds many different numbers.

    The bands then have about equally many speakers. Raises `UserError` if a number looks like a code for no answer.
    """
    column, cuts = _parts(name)
    numbers = {}
    for value in set(values):
        number = as_number(value)
        if number is not None:
            numbers[value] = number
    distinct = sorted(set(numbers.values()))
    words = set(values) - {"", *numbers}
    needs_cuts = column == name and len(distinct) > max(MOST_CODES, len(words))
    if cuts or needs_cuts:
        _refuse_no_answer_codes(column, distinct)
    if not needs_cuts:
        return name

    # A speaker counts once for each value. A row that has no speaker counts as a person of its own.
    people = {(speaker or row, value) for row, (speaker, value) in enumerate(itertools.zip_longest(speakers, values))}
    counts = Counter(numbers[value] for _, value in people if value in numbers)
    return f"{column}:{','.join(map(_written, _even_cuts(distinct, counts)))}"


def _refuse_no_answer_codes(column: str, distinct: Sequence[float]) -> None:
    """Raise a `UserError` for a number such as -1 or 999 that is far from the others. `distinct` is sorted."""
    ordinary = [number for number in distinct if number not in _NO_ANSWER]
    if not ordinary or ordinary[0] < 0:
        return
    for number in distinct:
        if number in _NO_ANSWER and not 0 < number < 3 * ordinary[-1]:
            raise UserError(
                f"{column} has {_written(number)}, which surveys write for no answer. If it means that, empty those "
                f"cells or add --group-map={_written(number)}=unknown (data.group_map in a spec)."
            )


def _even_cuts(distinct: Sequence[float], counts: Counter[float]) -> list[float]:
    """Return cuts between the sorted `distinct` numbers, so that the bands' `counts` are about equal."""
    # below[i] is how many fall below a cut between distinct[i] and distinct[i + 1].
    below = list(itertools.accumulate(counts[number] for number in distinct))[:-1]
    cuts = []
    taken = 0
    first = 0
    for bands_left in range(BANDS, 1, -1):  # each band takes its share of those that remain
        if first == len(below):
            break
        wanted = taken + (counts.total() - taken) / bands_left
        index = min(range(first, len(below)), key=lambda index: abs(below[index] - wanted))
        cuts.append(_roundest(distinct[index], distinct[index + 1]))
        taken = below[index]
        first = index + 1
    return cuts


def _roundest(low: float, high: float) -> float:
    """Return a cut with as few decimals as possible that is above `low` and at most `high`."""
    for digits in range(10):
        cut = high * 10**digits // 1 / 10**digits
        if low < cut <= high:
            return cut
    return high


def groups_of(name: str, values: Sequence[str], speakers: Sequence[str] = ()) -> tuple[str, list[str]]:
    """Return the attribute's name with its cuts, which gives the same bands on later data, and each value's group."""
    name = with_cuts(attribute_names([name])[0], values, speakers)
    return name, [group_of(name, value) for value in values]


def bands_text(name: str, groups: Sequence[str], speakers: Sequence[str] = ()) -> str | None:
    """Return a sentence on the bands and their sizes, or None if the name has no cuts."""
    names = band_names(name)
    if not names:
        return None
    if speakers and all(speakers):
        sizes = Counter(group for group, _ in set(zip(groups, speakers, strict=True)))
        unit = "speakers"
    else:
        sizes = Counter(groups)
        unit = "rows"
    bands = [f"{band} ({sizes[band]} {unit})" for band in names]
    return f"{column_of(name)} is cut into bands: {some(bands, 10)}. Write other cuts in the form {name}."
