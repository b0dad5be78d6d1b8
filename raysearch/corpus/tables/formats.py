"""The rows of a file, however it was saved: delimited text, JSON, Parquet or xlsx. Every cell becomes text."""

import csv
import datetime
import gzip
import io
import json
import math
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.corpus.hub_datasets import column_reader
from raysearch.corpus.tables.toolkits import as_row, keyed_rows
from raysearch.errors import UserError
from raysearch.features.file_faults import unfetched
from raysearch.text import as_key, from_text_cell, read_text, require_file

MAX_BYTES = 512 * 2**20
MAX_ROWS = 2_000_000
_UNSUPPORTED_FORMATS = {
    ".pkl": "a pickle, which could run code",
    ".pickle": "a pickle, which could run code",
    ".arrow": "an Arrow file, as Dataset.save_to_disk writes; Dataset.to_parquet converts it",
    ".feather": "a Feather file",
    ".tar": "an archive, such as a shard of WebDataset or NeMo; unpack it, and list its clips in a table",
    ".textgrid": "a TextGrid of Praat; list its intervals in a table with audio, start, end and label",
    ".eaf": "a file of ELAN; export it as tab-delimited text",
}
_DELIMITERS = (",", ";", "\t", "|")

Rows = Iterable[tuple[int, list[str]]]  # with their line numbers


def check_rows(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit.")


def sheets(path: Path) -> dict[str, Iterable[Rows]]:
    """Return each sheet's rows, once for each way in which it could be a table, such as for each delimiter.

    A file that is no workbook has one sheet, whose name is empty.
    """
    if remedy := unfetched(path):
        raise UserError(f"{path} is {remedy}.")
    require_file(path, math.inf if path.suffix.lower() == ".parquet" else MAX_BYTES)  # Parquet may hold the audio
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return {"": [_parquet_rows(path)]}
    if magic == b"PK\x03\x04":
        return {sheet.title: [_sheet_rows(sheet)] for sheet in _worksheets(path)}
    if magic == b"\xd0\xcf\x11\xe0":
        raise UserError(f"{path} is an old Excel file, or has a password. Save it as xlsx or CSV.")
    if other := _UNSUPPORTED_FORMATS.get(path.suffix.lower()):
        raise UserError(f"{path} is {other}. Save it as CSV or Parquet.")
    text = read_text(path, _unzipped(path) if magic.startswith(b"\x1f\x8b") else None)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or text.lstrip().startswith('{"'):
        return {"": [_json_rows(path, text)]}
    check_rows(path, text.count("\n") // 2)  # blank lines may double the count
    return {"": [_delimited_rows(path, text, delimiter) for delimiter in _DELIMITERS]}


def _unzipped(path: Path) -> bytes:
    """Return the content of a gzip file, which is how Lhotse saves its manifests."""
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file: {error}.") from None
    if not 0 < len(content) <= MAX_BYTES:
        raise UserError(f"{path} unpacks to nothing, or to more than {MAX_BYTES // 2**20} MiB, which is the limit.")
    return content


def _delimited_rows(path: Path, text: str, delimiter: str) -> Rows:
    quoting: Any = csv.QUOTE_NONE if delimiter == "\t" and _has_bare_quotes(text) else csv.QUOTE_MINIMAL
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, quoting=quoting)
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


def _has_bare_quotes(text: str) -> bool:
    """Whether tab-separated text was written with no quoting, as Common Voice's is."""
    outside = re.sub(r'(?<![^\t\r\n]) *"(?:[^"\t]++|"")*+" *(?![^\t\r\n])', "", text)
    return "\t" in text and (text.startswith("client_id\t") or ('"' in outside and not _quotes_tabs(text)))


def _quotes_tabs(text: str) -> bool:
    """Whether all of it is well quoted, with a tab inside some cell on one line."""
    return '"' not in re.sub(r'(?<![^\t\r\n])"(?:[^"\r\n]++|"")*+"(?![^\t\r\n])', "", text)


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    """Return whether a cell of several lines seems to contain further rows of a table that is `width` cells wide."""
    return width > 1 and any(line.count(delimiter) >= max(width - 1, 2) for line in cell.splitlines()[1:])


def _cell_text(value: Any) -> str:
    if value is None or value != value:  # NaN is how data frames leave a cell empty
        return ""
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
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
    elif keyed := keyed_rows(text):
        entries = list(enumerate(keyed, 1))
    else:
        lines = enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1)
        entries = [(number, parse(number, line)) for number, line in lines if line.strip()]
    records = []
    for number, entry in entries:
        if not isinstance(entry, dict):
            raise UserError(f"{path}, line {number}: expected an object with one key per column.")
        try:
            records.append((number, _flattened(as_row(entry))))
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    header = list(dict.fromkeys(key for _, record in records for key in record))
    yield 0, header
    for number, record in records:
        yield number, [_cell_text(record.get(key)) for key in header]


def _flattened(entry: dict[str, Any]) -> dict[str, Any]:
    """Make columns of the keys of inner objects too. A key that stands twice is prefixed with its object's name."""
    outer = {key: value for key, value in entry.items() if not isinstance(value, dict)}
    objects = {name: part for name, part in entry.items() if isinstance(part, dict)}
    uses = Counter(key for part in (outer, *objects.values()) for key in part)
    inner = {
        key if uses[key] == 1 else f"{name}_{key}": value
        for name, part in objects.items()
        for key, value in part.items()
    }
    return {as_key(key): value for key, value in (inner | outer).items()}


def _values(column: pa.Array) -> list[Any]:
    """Return a column's values. pandas and audformat store nanoseconds, which are cut to Python's microseconds."""
    kind = column.type
    if getattr(kind, "unit", None) == "ns":
        if pa.types.is_time(kind):
            coarser = pa.time64("us")
        elif pa.types.is_timestamp(kind):
            coarser = pa.timestamp("us", kind.tz)
        else:
            coarser = pa.duration("us")
        column = column.cast(coarser, safe=False)
    return list(column.to_pylist())


def _parquet_rows(path: Path) -> Rows:
    try:
        with pq.ParquetFile(path) as file:
            check_rows(path, file.metadata.num_rows)
            schema = file.schema_arrow
            yield 0, schema.names
            readers = [column_reader(schema, name) for name in schema.names]
            number = 0
            for batch in file.iter_batches(256):  # a few at a time, since a row may hold its audio
                for row in zip(*map(_values, batch.columns), strict=True):
                    number += 1
                    yield number, [_cell_text(read(value)) for read, value in zip(readers, row, strict=True)]
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a whole Parquet file: {error}") from None


def _worksheets(path: Path) -> list[Any]:
    import openpyxl  # slow to import, and seldom needed

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_BYTES // 2**20} MiB. Save it as CSV.")
            parts = [name for name in archive.namelist() if "worksheets/" in name]
            has_merged_cells = any(b"mergeCell " in archive.read(name) for name in parts)
        # The read-only mode is faster, but does not tell which cells are merged.
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=not has_merged_cells, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} is not an xlsx workbook ({error}). Save it as xlsx or CSV.") from None
    return list(book.worksheets)


def _sheet_rows(sheet: Any) -> Rows:
    """Yield a sheet's rows. A cell that is merged down several rows stands in each of them."""
    merged_down = {}  # by row and column
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # some writers state a smaller range than they fill
    else:
        for merged in sheet.merged_cells.ranges:
            for number in range(merged.min_row, merged.max_row + 1):
                merged_down[number, merged.min_col] = merged.start_cell
    width = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        width = max(width, len(row))  # a sheet does not store the empty cells that end a row
        cells = [merged_down.get((number, column), cell) for column, cell in enumerate(row, 1)]
        yield number, [_shown(cell) for cell in cells] + [""] * (width - len(row))


def _shown(cell: Any) -> str:
    """Return a cell as the spreadsheet shows it, where that changes its meaning, as in `03` or `57.3%`."""
    text = _cell_text(cell.value)
    number_format = cell.number_format or ""
    if isinstance(cell.value, int | float) and number_format.endswith("%"):
        return f"{cell.value * 100:.12g}%"
    if text.isdigit() and set(number_format) == {"0"}:
        return text.zfill(len(number_format))
    return text
