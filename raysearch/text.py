"""Reading and writing text files as editors and spreadsheets save them."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import charset_normalizer

from raysearch.errors import UserError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp932", "cp1252"]
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def require_file(path: Path, limit_bytes: float) -> None:
    """Raise a `UserError` unless `path` is a file of at most `limit_bytes`."""
    if path.is_dir():
        raise UserError(f"{path} is a folder, not a file.")
    if not path.is_file():
        raise UserError(f"{path} does not exist.")
    size = path.stat().st_size
    if size > limit_bytes:
        raise UserError(f"{path} has {size:,} bytes; the limit is {limit_bytes:,} ({limit_bytes / 2**20:,.0f} MiB).")


def read_text(path: Path, content: bytes | None = None) -> str:
    """Return a file's text in Unicode NFC, whichever of the supported encodings it has.

    Give `content` if the file's bytes are already at hand, as after unpacking it. Raises `UserError` if it is not text.
    """
    readings = charset_normalizer.from_bytes(content or path.read_bytes(), cp_isolation=_ENCODINGS)
    # UTF-8 wins if it is valid. charset-normalizer's `best()` goes by how much a reading looks like prose, and takes a
    # UTF-8 table with "üü" for Shift-JIS.
    reading = max(readings, key=lambda reading: reading.encoding == "utf_8", default=None)
    if reading is None:
        raise UserError(f"{path} is not text in UTF-8, UTF-16, UTF-32, Shift-JIS or cp1252. Save it as UTF-8.")
    if not reading.encoding.startswith("utf"):
        logging.getLogger(__name__).warning(
            f"Note: {path} is not valid UTF-8, and was read as {reading.encoding}. If that is wrong, save it as UTF-8."
        )
    text = str(reading).rstrip("\x00\x1a")  # padding, and the end-of-file mark of DOS
    if "\x00" in text:
        line = text.count("\n", 0, text.index("\x00")) + 1
        raise UserError(f"{path}, line {line}: a NUL byte. The file is damaged, or is not text.")
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE))


def as_key(name: str) -> str:
    """Normalise the name of a column or a setting. `Batch Size` and `batch-size` both become `batch_size`."""
    return re.sub(r"[\s\-]+", "_", unicodedata.normalize("NFKC", name).strip().lower())


def as_text_cell(value: str) -> str:
    """Keep a spreadsheet from running a cell as a formula: a leading apostrophe marks text."""
    return f"'{value}" if _FORMULA.match(value) else value


def from_text_cell(cell: str) -> str:
    """Remove the apostrophe that `as_text_cell` added."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """Return the rows as CSV, in which no spreadsheet takes text for a formula."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter)
    for row in rows:
        writer.writerow([as_text_cell(cell) if isinstance(cell, str) else cell for cell in row])
    return buffer.getvalue()
