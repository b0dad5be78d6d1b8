"""Which stretch and which channel of its recording a row means."""

import re

from raysearch.corpus.tables.reading import Table
from raysearch.errors import UserError

_UNITS = {"": 1, "_s": 1, "_sec": 1, "_secs": 1, "_seconds": 1, "_time": 1, "time": 1, "_ms": 1000}
_NAMES = {"start": ("start", "begin", "onset", "offset"), "end": ("end",), "duration": ("duration", "dur")}
_LIKE_A_TIME = re.compile(r"(^|_)(t?start|t?beg|begin|onset|offset|t?end|stop|[tx]min|[tx]max|t0|t1)(time|stamp)?(_|$)")
_LIKE_A_LENGTH = re.compile(r"(^|_)(len|length|dur|duration|to|until|finish|frames|samples)(_|$)")
_SIDES = {"left": 0, "right": 1, "l": 0, "r": 1, "a": 0, "b": 1}
_TIME = re.compile(  # pandas writes `0 days` for a time of nought
    r"(?=.)(?:(\d+) days?(?:,? |$))?(?:(?:(?:(\d+):)?(\d+):)?\+?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d\d?)?|[.,]\d+))?",
    re.ASCII,
)
_NO_TIME = ("", "nat", "nan", "none", "null", "na", "n/a", "<na>")

Stretch = tuple[float, float | None]  # in seconds; None is the recording's end


def _seconds(table: Table, column: str, per_second: int) -> list[float | None]:
    values: list[float | None] = []
    has_points = any("." in cell for cell in table.columns[column])
    for row, cell in enumerate(table.columns[column]):
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) and (has_points or per_second > 1):
            raise table.error(row, f"{column} is {cell!r}, whose comma could mark decimals or thousands. Remove it.")
        if not (match := _TIME.fullmatch(cell)) and cell.lower() not in _NO_TIME:
            raise table.error(row, f"{column} is {cell!r}. Write seconds, such as 1.5, or a time such as 0:00:01.5.")
        days, hours, minutes, rest = (
            float(part.replace(",", ".")) for part in (match.groups("0") if match else "0000")
        )
        values.append(86400 * days + 3600 * hours + 60 * minutes + rest / per_second if match else None)
    return values


def time_columns(table: Table) -> dict[str, tuple[str, int]]:
    """For the start, the end and the duration, the column that gives it and its units in a second."""
    found: dict[str, tuple[str, int]] = {}

    def named(*names: str) -> list[tuple[str, int]]:
        return [(name + unit, size) for name in names for unit, size in _UNITS.items() if name + unit in table.columns]

    roles: dict[str, tuple[str, ...]] = dict(_NAMES)
    if named("start", "begin", "onset"):  # beside these an offset is where the sound ends, and else it is NeMo's start
        roles |= {"start": ("start", "begin", "onset"), "end": ("end",) if named("end", "duration") else ("offset",)}
    elif named("from") and named("to") and all(map(_TIME.fullmatch, table.columns[named("from")[0][0]])):
        roles |= {"start": ("offset", "from"), "end": ("end", "to")}
    for role, names in roles.items():
        own = named(*names)
        if own[1:] and role not in table.columns and role != "duration":
            raise UserError(
                f"{table.path}: {own[0][0]} and {own[1][0]} could each be the {role}. Rename one to {role}."
            )
        found |= {role: own[0]} if own else {}
    if "start" not in found:  # alone, a duration only describes a whole file
        found.pop("duration", None)
    known = {name + unit for names in (*_NAMES.values(), *roles.values()) for name in names for unit in _UNITS}
    for name, cells in table.columns.items():
        is_open = not ("start" in found and len(found) > 1) and name not in known and not name.endswith("_unused")
        is_stop = name == "stop" and "end" not in found  # SpeechBrain's, which is in samples as its start is
        is_a_place = _LIKE_A_TIME.search(name) or ("start" in found and _LIKE_A_LENGTH.search(name))
        if (is_open or is_stop) and is_a_place and any(map(_TIME.fullmatch, cells)):
            raise UserError(
                f"{table.path}: {table.headers[name]} looks like a place in the recording, and its unit is not known. "
                f"Give start and end in seconds. If it is no such place, add --set data.columns.{name}=null."
            )
    return found


def stretches(table: Table, columns: dict[str, tuple[str, int]]) -> list[Stretch]:
    starts, ends, durations = (
        _seconds(table, *columns[role]) if role in columns else [None] * len(table) for role in _NAMES
    )
    found = []
    for row, (start, end, duration) in enumerate(zip(starts, ends, durations, strict=True)):
        if start is None and end is not None and "start" in columns:
            raise table.error(row, f"it has an end, and {columns['start'][0]} is empty. Write 0 for the beginning.")
        if end is None and duration is not None:
            end = (start or 0) + duration
        if end is not None and end <= (start or 0):
            raise table.error(row, f"it ends at {end:g} s, which is not after its start at {start or 0:g} s.")
        found.append((start or 0.0, end))
    return found


def channels(table: Table) -> tuple[str | None, list[int | None]]:
    """The column that says which channel of its file each row is, and those channels, counted from 0.

    A column called `channel` may also count the channels, or say `phone` or `studio`. It picks one only if it names
    sides, or differs between the rows of one file.
    """
    name = next((own for own in ("channel_index", "channel_selector", "channel") if any(table.column(own))), "")
    cells = [cell.lower().removesuffix(".0") for cell in table.column(name)]
    found = set(cells) - {"", "average"}  # NeMo's word for all of them
    is_plain = found <= _SIDES.keys() or all(re.fullmatch("[0-9]{1,3}", cell) for cell in found)
    if name == "channel":
        varies = len(set(zip(table.columns["audio"], cells, strict=True))) > len(set(table.columns["audio"]))
        name *= is_plain and (varies or found <= {"left", "right"})
    if not name:
        return None, [None] * len(table)
    if not is_plain:
        row = next(row for row, cell in enumerate(cells) if cell in found and not re.fullmatch("[0-9]{1,3}", cell))
        raise table.error(row, f"{name} is {cells[row]!r}. Give one channel, counted from 0.")
    first = int(name == "channel" and "0" not in found)
    return name, [(int(cell) - first if cell.isdigit() else _SIDES[cell]) if cell in found else None for cell in cells]
