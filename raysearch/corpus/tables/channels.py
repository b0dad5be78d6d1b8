"""Which channel of its recording each row of a table means."""

import re
from collections.abc import Callable

from raysearch.corpus.tables.reading import Table

_SIDES = {"left": 0, "right": 1, "l": 0, "r": 1, "a": 0, "b": 1}
_NAMED = re.compile(r"(?:(?:c|ch|chan|channel|track)[ _\-#.:]*)?([0-9]{1,3}|left|right|[lrab])")
_ADVICE = (
    "Give each row's channel in a column called channel_index, counted from 0. To hear all channels together, "
    "add --set data.columns.{}=null."
)


def channels(table: Table, has_channels: Callable[[], bool]) -> tuple[str | None, list[int | None]]:
    """Return the column that selects each row's channel, and those channels, counted from 0.

    A column called `channel` may instead count the channels, or say `phone` or `studio`. It selects a channel if it
    says left or right, if it differs between the rows of one file, or if it cannot be a count and the recordings have
    several channels, which `has_channels` tells. Raises `UserError` if it selects one in a way that is not understood.
    """
    no_channels: list[int | None] = [None] * len(table)
    filled = [name for name in ("channel_index", "channel_selector", "channel") if any(table.column(name))]
    if not filled:
        return None, no_channels
    name = filled[0]
    cells = [cell.lower().removesuffix(".0") for cell in table.column(name)]
    values = set(cells) - {"", "average"}  # `average` is NeMo's word for all channels
    named = {value: match[1] for value in values if (match := _NAMED.fullmatch(value))}
    if name == "channel":
        files = table.columns["audio"]
        filled_rows = {(file, cell) for file, cell in zip(files, cells, strict=True) if cell in values}
        varies_within_a_file = len(filled_rows) > len({file for file, _ in filled_rows})
        could_count = all(value.isdigit() and int(value) for value in values)
        only_names = len(named) == len(values) and not could_count
        if not (varies_within_a_file or values <= {"left", "right"} or (only_names and has_channels())):
            return None, no_channels
    if unknown := values - named.keys():
        row = next(row for row, cell in enumerate(cells) if cell in unknown)
        raise table.error(row, f"{name} is {cells[row]!r}, which names no channel. {_ADVICE.format(name)}")

    numbers = {int(channel) for channel in named.values() if channel.isdigit()}
    if name == "channel" and numbers == {1}:
        row = next(row for row, cell in enumerate(cells) if cell in values)
        raise table.error(row, f"{name} is {cells[row]!r}, which may be the first or second. {_ADVICE.format(name)}")
    first_number = 1 if name == "channel" and 0 not in numbers else 0
    indices = {
        value: int(channel) - first_number if channel.isdigit() else _SIDES[channel] for value, channel in named.items()
    }
    return name, [indices.get(cell) for cell in cells]
