"""Reading tables as people lay them out, with a title above the header or with other names for the columns."""

import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from raysearch.atomic_files import replace_whole
from raysearch.corpus.tables.formats import MAX_BYTES, Rows, check_rows, sheets
from raysearch.corpus.values.bands import attribute_names, band_names, column_of, group_of
from raysearch.errors import UserError, some
from raysearch.remote import is_address, read_address
from raysearch.text import as_key

_HEADER_WITHIN = 50  # rows of title and notes that may stand above the header

Aliases = Mapping[str, Sequence[str]]  # a column's name, and what else people call it


@dataclass(frozen=True)
class Table:
    """Columns of text, with what is needed to point a user to a cell."""

    path: Path
    columns: dict[str, list[str]]
    lines: list[int]  # each row's line number in the file
    headers: dict[str, str] = field(default_factory=dict)  # each column's header, as the file spells it
    sheet: str = ""  # its name, if the workbook has several such tables
    other_sheets: tuple[str, ...] = ()  # those of its workbook that hold something, but not the required columns

    @property
    def name(self) -> str:
        return f"{self.path}, sheet {self.sheet}" if self.sheet else str(self.path)

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, name: str) -> list[str]:
        """Return a column's cells. They are all empty if the table has no such column."""
        return self.columns.get(name) or [""] * len(self)

    def rows(self) -> Iterator[dict[str, str]]:
        return (dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True))

    def take(self, rows: Sequence[int]) -> "Table":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def error(self, row: int, message: str) -> UserError:
        return UserError(f"{self.name}, line {self.lines[row]}: {message}")

    def require_filled(self, *names: str) -> None:
        for name in names:
            if "" in self.columns[name]:
                count = self.columns[name].count("")
                more = f" ({count} such rows)" if count > 1 else ""
                raise self.error(self.columns[name].index(""), f"{name} is empty{more}. Fill it in or remove the row.")

    def require_unique(self, name: str) -> None:
        first: dict[str, int] = {}
        for row, value in enumerate(self.column(name)):
            if value and first.setdefault(value, row) != row:
                raise self.error(row, f"{name} {value!r} is already on line {self.lines[first[value]]}.")


def read_table(
    path: str | Path,
    required: Sequence[str],
    aliases: Aliases | None = None,
    last_resorts: Aliases | None = None,
    given: Mapping[str, str | None] | None = None,
) -> Table:
    """Read a file's one table, as `read_tables` does. Raises `UserError` if several of its sheets could be meant."""
    first, *others = read_tables(path, required, aliases, last_resorts, given)
    if others:
        names = some([table.sheet for table in (first, *others)])
        raise UserError(f"{first.path} has such a table on several sheets: {names}. Save the one you mean by itself.")
    return first


def read_tables(
    path: str | Path,
    required: Sequence[str],
    aliases: Aliases | None = None,
    last_resorts: Aliases | None = None,
    given: Mapping[str, str | None] | None = None,
) -> list[Table]:
    """Read, from each sheet, the table under the first row that names every required column. Other columns are kept.

    A column is found by the header that the user has `given` for it, or else by its name, its `aliases` or its
    `last_resorts`. A column that is given as None is dropped, and one that is given with cuts, as `arousal:3,5`, is cut
    into bands. Raises `UserError` if the file cannot be read, lacks a required column or has no rows.
    """
    if is_address(path):
        return _read_remote(str(path), lambda copy: read_tables(copy, required, aliases, last_resorts, given))
    path = Path(path).expanduser()
    aliases = aliases or {}
    last_resorts = last_resorts or {}
    given = given or {}
    spellings = {name: [name, *aliases.get(name, ()), *last_resorts.get(name, ())] for name in required}
    spellings |= {name: [_given_key(header)] for name, header in given.items() if header}

    headers = {sheet: _find_header(readings, spellings) for sheet, readings in sheets(path).items()}
    tables = {}
    for sheet, header in headers.items():
        if not header.lacks:
            names = _column_names(path, list(map(_key, header.cells)), aliases, given)
            tables[sheet] = _with_last_resorts(_collect(path, names, required, header), last_resorts, given)
    if not tables:
        raise _lack_of_columns(path, headers.values(), spellings, can_name_columns=bool(last_resorts))
    tables = {sheet: _with_bands(table, given) for sheet, table in tables.items() if len(table)}
    if not tables:
        raise UserError(f"{path} has a header but no rows.")
    others = tuple(sheet for sheet, header in headers.items() if header.lacks and any(header.cells))
    return [
        replace(table, sheet=sheet if len(tables) > 1 else "", other_sheets=others) for sheet, table in tables.items()
    ]


@dataclass(frozen=True)
class _Header:
    """The row of a sheet that is most like its header."""

    cells: list[str]
    lacks: list[str]  # the required columns that it does not name
    rows_below: Rows = ()


def _find_header(readings: Iterable[Rows], spellings: Aliases) -> _Header:
    closest = _Header([], list(spellings))
    for rows in map(iter, readings):
        for _, cells in itertools.islice(rows, _HEADER_WITHIN):
            names = set(map(_key, cells))
            lacks = [name for name, accepted in spellings.items() if names.isdisjoint(accepted)]
            if not lacks:
                return _Header(cells, [], rows)
            if len(lacks) < len(closest.lacks) or not any(closest.cells):
                closest = _Header(cells, lacks)
    return closest


def _lack_of_columns(path: Path, headers: Iterable[_Header], spellings: Aliases, can_name_columns: bool) -> UserError:
    closest = min((header for header in headers if any(header.cells)), key=lambda row: len(row.lacks), default=None)
    if closest is None:
        return UserError(f"{path} is empty.")
    wanted = "; ".join(" or ".join(spellings[name][:4]) for name in closest.lacks)
    message = f"{path} lacks a column: {wanted}. Its header seems to be: {some(closest.cells, 12)[:300]}."
    if can_name_columns:
        message += f" Name yours with --column {closest.lacks[0]}=HEADER, or data.columns in a spec."
    return UserError(message)


def _key(header: str) -> str:
    return as_key(header).lstrip("#_")


def _given_key(header: str) -> str:
    return _key(column_of(header))


def plain_name(column: str) -> str:
    """Return a column's name without punctuation, so that it can stand in a spec's dotted key."""
    return re.sub(r"[\W_]+", "_", column).strip("_")


def _with_bands(table: Table, given: Mapping[str, str | None]) -> Table:
    """Cut the label into bands if it is given with cuts. A prediction is then cut at the same places."""
    (banded,) = attribute_names([given.get("label") or ""])
    if not band_names(banded):
        return table
    for name in ("label", "prediction"):
        for row, cell in enumerate(table.columns.get(name, ())):
            try:
                table.columns[name][row] = cell if cell in band_names(banded) else group_of(banded, cell)
            except UserError:
                raise table.error(row, f"{table.headers[name]} is cut into bands, and {cell!r} is no number.") from None
    return table


def _with_last_resorts(table: Table, last_resorts: Aliases, given: Mapping[str, str | None]) -> Table:
    """Fill each missing column from the first of its last resorts that the table has, which also keeps its name."""
    for name, others in last_resorts.items():
        if name in table.columns or name in given:
            continue
        if present := [other for other in others if other in table.columns]:
            table.columns[name] = table.columns[present[0]]
            table.headers[name] = table.headers[present[0]]
    return table


def _read_remote(address: str, read: Callable[[Path], list[Table]]) -> list[Table]:
    shown = address.partition("?")[0]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"table{Path(shown).suffix}")
        try:
            replace_whole(copy, read_address(address, MAX_BYTES))
            return [replace(table, path=Path(shown.partition("://")[2])) for table in read(copy)]
        except FileNotFoundError:
            raise UserError(f"{shown} does not exist.") from None
        except UserError as error:
            raise UserError(str(error).replace(str(copy), shown)) from None


def _column_names(path: Path, header: list[str], aliases: Aliases, given: Mapping[str, str | None]) -> list[str]:
    """Return the name of each column, after the user's choices and then the aliases are applied."""
    # A column is set aside if the user has dropped it, or has given its name to another.
    renamed = {name: f"{name}_unused" for name in header if name in given or plain_name(name) in given}
    renamed |= {_given_key(given_header): name for name, given_header in given.items() if given_header}
    header = [renamed.get(name, name) for name in header]
    names = header
    for name, others in aliases.items():
        if name in given or name in header:
            continue
        candidates = sorted(set(header) & set(others))
        if len(candidates) > 1:
            raise UserError(f"{path}: {' and '.join(candidates)} could each be the {name}. Rename one to {name}.")
        if candidates:
            names = [name if other == candidates[0] else other for other in names]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise UserError(f"{path} has two columns called {name}. Rename or remove one.")
    return names


def _collect(path: Path, names: list[str], required: Sequence[str], found: _Header) -> Table:
    """Build the table from the rows below its header."""
    width = max(index for index, name in enumerate(names) if name) + 1
    header = [cell.strip() for cell in found.cells[:width]]
    # By column, so that a large table is a few lists for the garbage collector and not one per row.
    columns: list[list[str]] = [[] for _ in range(width)]
    lines = []
    min_cells = max((names.index(name) for name in required if name in names), default=0) + 1
    for line, raw in found.rows_below:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or cells[:width] == header:  # blank, or the header again where files were joined
            continue
        if any(cells[len(names) :]) or len(cells) < min_cells:
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(names)}. "
                "Mend or remove the row; text that holds the delimiter needs double quotes."
            )
        for column, cell in zip(columns, cells + [""] * (width - len(cells)), strict=False):
            column.append(cell)
        lines.append(line)
        check_rows(path, len(lines))
    named = {name: column for name, column in zip(names, columns, strict=False) if name}
    headers = {name: spelling for name, spelling in zip(names, header, strict=False) if name}
    return Table(path, named, lines, headers)
