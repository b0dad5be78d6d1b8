"""Which segment of its recording each row of a table means."""

import re

from raysearch.corpus.tables.reading import Table, plain_name
from raysearch.errors import UserError

# What may follow a time column's name, and how many of that unit make a second.
_UNITS = {
    kind + unit: per_second
    for kind in ("", "_time", "time")
    for per_second, units in (
        (1, ("", "_s", "_sec", "_secs", "_seconds", "_ss_msec", "_hh_mm_ss_ms")),  # the last two are ELAN's
        (1000, ("_ms", "_msec", "_milliseconds")),
    )
    for unit in units
}
_SAME_TIME = 0.011  # seconds by which two columns may differ, if one is rounded
_NAMES = {"start": ("start", "begin", "onset", "offset"), "end": ("end",), "duration": ("duration", "dur")}
_LIKE_A_TIME = re.compile(r"(^|_)(t?start|t?beg|begin|onset|offset|t?end|stop|[tx]min|[tx]max|t0|t1)(time|stamp)?(_|$)")
_LIKE_A_LENGTH = re.compile(r"(^|_)(len|length|dur|duration|to|until|finish|frames|samples)(_|$)")
_TIME = re.compile(  # pandas writes `0 days` for a time of nought
    r"(?=.)(?:(\d+) days?(?:,? |$))?(?:(?:(?:(\d+):)?(\d+):)?\+?(\d+(?:[.,]\d*)?(?:[eE][-+]?\d\d?)?|[.,]\d+))?",
    re.ASCII,
)
_NO_TIME = ("", "nat", "nan", "none", "null", "na", "n/a", "<na>")

Segment = tuple[float, float | None]  # the start and the end in seconds; None is the recording's end


def _seconds(table: Table, column: str, per_second: int) -> list[float | None]:
    values: list[float | None] = []
    has_points = any("." in cell for cell in table.columns[column])
    for row, cell in enumerate(table.columns[column]):
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) and (has_points or per_second > 1):
            raise table.error(row, f"{column} is {cell!r}, whose comma could mark decimals or thousands. Remove it.")
        match = _TIME.fullmatch(cell)
        if match:
            days, hours, minutes, rest = (float(part.replace(",", ".")) for part in match.groups("0"))
            values.append(86400 * days + 3600 * hours + 60 * minutes + rest / per_second)
        elif cell.lower() in _NO_TIME:
            values.append(None)
        else:
            raise table.error(row, f"{column} is {cell!r}. Write seconds, such as 1.5, or a time such as 0:00:01.5.")
    return values


def _columns_named(table: Table, *names: str) -> list[tuple[str, int]]:
    """Return the columns that have one of these names, with or without a unit, each with its units per second."""
    by_plain_name = {plain_name(column): column for column in table.columns}
    return [
        (by_plain_name[name + unit], per_second)
        for name in names
        for unit, per_second in _UNITS.items()
        if name + unit in by_plain_name
    ]


def _agree(table: Table, columns: list[tuple[str, int]]) -> bool:
    """Return whether these columns give the same times, each in its own unit."""
    try:
        times = [[seconds or 0.0 for seconds in _seconds(table, *column)] for column in columns]
    except UserError:
        return False
    return all(max(row) - min(row) < _SAME_TIME for row in zip(*times, strict=True))


def _names_by_role(table: Table) -> dict[str, tuple[str, ...]]:
    """Return what the start, the end and the duration may be called in this table."""
    names: dict[str, tuple[str, ...]] = dict(_NAMES)
    from_columns = _columns_named(table, "from")
    if _columns_named(table, "start", "begin", "onset"):
        # NeMo calls the start `offset`. Beside a start, though, an offset is where the sound ends.
        names["start"] = ("start", "begin", "onset")
        if not _columns_named(table, "end", "duration"):
            names["end"] = ("offset",)
    elif from_columns and _columns_named(table, "to"):
        from_column, _ = from_columns[0]
        if all(map(_TIME.fullmatch, table.columns[from_column])):
            names["start"] = ("offset", "from")
            names["end"] = ("end", "to")
    return names


def time_columns(table: Table) -> dict[str, tuple[str, int]]:
    """Return the column and its units per second for each of `start`, `end` and `duration` that the table gives.

    Raises `UserError` if two columns compete for one role, or if a column looks like a time in an unknown unit.
    """
    names_by_role = _names_by_role(table)
    columns: dict[str, tuple[str, int]] = {}
    for role, names in names_by_role.items():
        candidates = _columns_named(table, *names)
        compete = len(candidates) > 1 and role not in table.columns and role != "duration"
        if compete and not _agree(table, candidates):
            raise UserError(
                f"{table.path}: {candidates[0][0]} and {candidates[1][0]} could each be the {role}. "
                f"Rename one to {role}."
            )
        if candidates:
            columns[role] = candidates[0]
    has_start = "start" in columns
    if not has_start:  # alone, a duration only describes a whole file
        columns.pop("duration", None)

    has_both_ends = has_start and len(columns) > 1
    known = {name + unit for names in (*_NAMES.values(), *names_by_role.values()) for name in names for unit in _UNITS}
    for column, cells in table.columns.items():
        name = plain_name(column)
        may_be_needed = not has_both_ends and name not in known and not name.endswith("_unused")
        is_stop = name == "stop" and "end" not in columns  # SpeechBrain's, which is in samples as its start is
        named_like_a_time = _LIKE_A_TIME.search(name) or (has_start and _LIKE_A_LENGTH.search(name))
        if (may_be_needed or is_stop) and named_like_a_time and any(map(_TIME.fullmatch, cells)):
            raise UserError(
                f"{table.path}: {table.headers[column]} looks like a place in the recording, and its unit is not "
                "known. Give start and end in seconds. "
                f"If it is no such place, add --set data.columns.{name}=null."
            )
    return columns


def segments(table: Table, columns: dict[str, tuple[str, int]]) -> list[Segment]:
    """Return each row's segment. `columns` is the result of `time_columns`."""
    starts, ends, durations = (
        _seconds(table, *columns[role]) if role in columns else [None] * len(table) for role in _NAMES
    )
    row_segments = []
    for row, (start, end, duration) in enumerate(zip(starts, ends, durations, strict=True)):
        if start is None and end is not None and "start" in columns:
            raise table.error(row, f"it has an end, and {columns['start'][0]} is empty. Write 0 for the beginning.")
        if end is None and duration is not None:
            end = (start or 0) + duration
        if end is not None and end <= (start or 0):
            raise table.error(row, f"it ends at {end:g} s, which is not after its start at {start or 0:g} s.")
        row_segments.append((start or 0.0, end))
    return row_segments
