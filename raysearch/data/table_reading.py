"""Tables as people save them: CSV with any delimiter, JSON Lines, Parquet and xlsx. Every cell is text."""

import csv
import io
import itertools
import json
import tempfile
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.errors import UserError, some
from raysearch.remote import is_address, read_address
from raysearch.text import as_key, from_text_cell, read_text, require_file

MAX_BYTES = 512 * 2**20
MAX_ROWS = 2_000_000
_HEADER_WITHIN = 50  # rows of title and notes that may stand above the header
_DELIMITERS = (",", ";", "\t", "|")

Aliases = Mapping[str, Sequence[str]]  # a column's name, and what else people call it
Rows = Iterable[tuple[int, list[str]]]  # with their line numbers


@dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]
    lines: list[int]

    def __len__(self) -> int:
        return len(self.lines)

    def column(self, name: str) -> list[str]:
        """A column that the table lacks is empty."""
        return self.columns.get(name) or [""] * len(self)

    def rows(self) -> Iterator[dict[str, str]]:
        return (dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True))

    def error(self, row: int, message: str) -> UserError:
        return UserError(f"{self.path}, line {self.lines[row]}: {message}")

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


def read_table(path: str | Path, required: Sequence[str], aliases: Aliases | None = None) -> Table:
    """The table under the first row that names every required column. Other columns are kept too."""
    if is_address(path):
        return _read_remote(str(path), required, aliases)
    path = Path(path).expanduser()
    require_file(path, MAX_BYTES)
    aliases = aliases or {}
    spellings = {name: {name, *aliases.get(name, ())} for name in required}
    closest: list[str] = []
    missing = list(required)
    for rows in map(iter, _readings(path)):
        for _, cells in itertools.islice(rows, _HEADER_WITHIN):
            header = [as_key(cell).lstrip("#_") for cell in cells]
            lacks = [name for name in required if spellings[name].isdisjoint(header)]
            if not lacks:
                return _collect(path, _column_names(path, header, aliases), required, cells, rows)
            if len(lacks) < len(missing) or not any(closest):
                closest, missing = cells, lacks
    if not any(closest):
        raise UserError(f"{path} is empty.")
    wanted = "; ".join(" or ".join([name, *aliases.get(name, ())][:4]) for name in missing)
    raise UserError(f"{path} lacks a column: {wanted}. Its header seems to be: {some(closest, 12)[:300]}.")


def _read_remote(address: str, required: Sequence[str], aliases: Aliases | None) -> Table:
    shown = address.partition("?")[0]
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"table{Path(shown).suffix}")
        try:
            copy.write_bytes(read_address(address, MAX_BYTES))
            return replace(read_table(copy, required, aliases), path=Path(shown.partition("://")[2]))
        except FileNotFoundError:
            raise UserError(f"{shown} does not exist.") from None
        except UserError as error:
            raise UserError(str(error).replace(str(copy), shown)) from None


def _column_names(path: Path, header: list[str], aliases: Aliases) -> list[str]:
    names = list(header)
    for name, others in aliases.items():
        candidates = sorted(set(header) & set(others))
        if name not in header and len(candidates) > 1:
            raise UserError(f"{path}: {' and '.join(candidates)} could each be the {name}. Rename one to {name}.")
        if name not in header and candidates:
            names = [name if other == candidates[0] else other for other in names]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise UserError(f"{path} has two columns called {name}. Rename or remove one.")
    return names


def _collect(path: Path, names: list[str], required: Sequence[str], header: list[str], rows: Rows) -> Table:
    width = max(index for index, name in enumerate(names) if name) + 1
    header = [cell.strip() for cell in header[:width]]
    # By column, so that a large table is a few lists for the garbage collector and not one per row.
    columns: list[list[str]] = [[] for _ in range(width)]
    lines, needed = [], max(map(names.index, required)) + 1
    for line, raw in rows:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or cells[:width] == header:  # blank, or the header again where files were joined
            continue
        if any(cells[len(names) :]) or len(cells) < needed:
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(names)}. "
                "Mend or remove the row; text that holds the delimiter needs double quotes."
            )
        for column, cell in zip(columns, cells + [""] * (width - len(cells)), strict=False):
            column.append(cell)
        lines.append(line)
        _check_rows(path, len(lines))
    if not lines:
        raise UserError(f"{path} has a header but no rows.")
    return Table(path, {name: column for name, column in zip(names, columns, strict=False) if name}, lines)


def _check_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")


def _readings(path: Path) -> Iterator[Rows]:
    """Each way in which the file could be a table: by each delimiter, or each sheet."""
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        yield _parquet_rows(path)
    elif magic == b"PK\x03\x04":
        yield from _sheets(path)
    elif magic == b"\xd0\xcf\x11\xe0":
        raise UserError(f"{path} is an old Excel file, or has a password. Save it as xlsx or CSV.")
    else:
        text = read_text(path)
        if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith('{"'):
            yield _json_rows(path, text)
        else:
            _check_rows(path, text.count("\n") // 2)  # blank lines may double the count
            yield from (_delimited_rows(path, text, delimiter) for delimiter in _DELIMITERS)


def _delimited_rows(path: Path, text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            # A quote that is never closed takes in the rows below it, which would vanish unnoticed.
            if reader.line_num > line and any(_holds_rows(cell, delimiter, len(cells)) for cell in cells):
                raise csv.Error("a double quote is never closed")
            yield line, [from_text_cell(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Check its quotes.") from None


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    return width > 1 and any(line.count(delimiter) >= max(width - 1, 2) for line in cell.splitlines()[1:])


def _cell_text(value: Any) -> str:
    if value is None or value != value:  # NaN is how data frames leave a cell empty
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", str(value))


def _json_rows(path: Path, text: str) -> Rows:
    def parse(line: int, source: str) -> Any:
        try:
            return json.loads(source)
        except (ValueError, RecursionError) as error:
            line += getattr(error, "lineno", 1) - 1
            raise UserError(f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}).") from None

    if text.lstrip().startswith("["):
        entries = list(enumerate(parse(1, text), 1))
    else:
        lines = enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1)
        entries = [(number, parse(number, line)) for number, line in lines if line.strip()]
    records = []
    for number, entry in entries:
        if not isinstance(entry, dict):
            raise UserError(f"{path}, line {number}: expected an object with one key per column.")
        records.append((number, _flattened(entry)))
    header = list(dict.fromkeys(key for _, record in records for key in record))
    yield 0, header
    for number, record in records:
        yield number, [_cell_text(record.get(key)) for key in header]


def _flattened(entry: dict[str, Any]) -> dict[str, Any]:
    """The keys of an inner object become columns too, unless the row already has them."""
    inner = {key: value for part in entry.values() if isinstance(part, dict) for key, value in part.items()}
    outer = {key: value for key, value in entry.items() if not isinstance(value, dict)}
    return {as_key(key): value for key, value in (inner | outer).items()}


def _parquet_rows(path: Path) -> Rows:
    try:
        with pq.ParquetFile(path) as file:
            _check_rows(path, file.metadata.num_rows)
            table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file: {error}") from None
    yield 0, table.column_names
    for number, row in enumerate(zip(*(column.to_pylist() for column in table.columns), strict=True), 1):
        yield number, [_cell_text(value) for value in row]


def _sheets(path: Path) -> Iterator[Rows]:
    import openpyxl  # slow to import, and seldom needed

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_BYTES // 2**20} MiB. Save it as CSV.")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is not an xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some writers state a smaller range than they fill
        yield _sheet_rows(sheet)


def _sheet_rows(sheet: Any) -> Rows:
    width = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        width = max(width, len(row))  # a sheet does not store the empty cells that end a row
        yield number, [_shown(cell) for cell in row] + [""] * (width - len(row))


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it, where that differs in meaning: `03`, or `57.3%`."""
    text, form = _cell_text(cell.value), cell.number_format or ""
    if isinstance(cell.value, int | float) and form.endswith("%"):
        return f"{cell.value * 100:.12g}%"
    return text.zfill(len(form)) if text.isdigit() and set(form) == {"0"} else text
