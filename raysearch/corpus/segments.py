"""Which stretch of its recording a row means."""

import re

from raysearch.corpus.tables.reading import Table
from raysearch.errors import UserError

_UNITS = {"": 1, "_s": 1, "_sec": 1, "_secs": 1, "_seconds": 1, "_time": 1, "time": 1, "_ms": 1000}
_NAMES = {"start": ("start", "begin", "onset", "offset"), "end": ("end",), "duration": ("duration", "dur")}
_LIKE_A_TIME = re.compile(r"(^|_)(start|begin|onset|offset|end|stop|[tx]min|[tx]max|t0|t1)(time|stamp)?(_|$)")
_TIME = re.compile(r"(?:(\d+) days?,? )?(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d\d?)?|\.\d+)", re.ASCII)
_NO_TIME = ("", "nat", "nan", "none", "null")

Stretch = tuple[float, float | None]  # in seconds; None is the recording's end


def _seconds(table: Table, column: str, per_second: int) -> list[float | None]:
    values: list[float | None] = []
    for row, cell in enumerate(table.columns[column]):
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
    for role, names in _NAMES.items():
        own = [(name + unit, size) for name in names for unit, size in _UNITS.items() if name + unit in table.columns]
        if own[1:] and role not in table.columns and role != "duration":
            raise UserError(
                f"{table.path}: {own[0][0]} and {own[1][0]} could each be the {role}. Rename one to {role}."
            )
        found |= {role: own[0]} if own else {}
    if "start" not in found:  # alone, a duration only describes a whole file
        found.pop("duration", None)
    known = {name + unit for names in _NAMES.values() for name in names for unit in _UNITS}
    for name, cells in table.columns.items():
        is_open = not ("start" in found and len(found) > 1) and name not in known and not name.endswith("_unused")
        is_stop = name == "stop" and "end" not in found  # SpeechBrain's, which is in samples as its start is
        if (is_open or is_stop) and _LIKE_A_TIME.search(name) and any(map(_TIME.fullmatch, cells)):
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
