"""Text files as editors and spreadsheets save them."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from raysearch.errors import UserError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_JAPANESE_RUN = re.compile("[\u3000-\u30ff\u4e00-\u9fff]{2,}")
_WIDE = re.compile("[^\x00-\x7f]")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b"))
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def require_file(path: Path, limit_bytes: int) -> None:
    if not path.is_file():
        raise UserError(f"{path} is a folder, not a file." if path.is_dir() else f"{path} does not exist.")
    size = path.stat().st_size
    if size > limit_bytes:
        raise UserError(f"{path} is {size / 2**20:,.0f} MiB; the limit is {limit_bytes / 2**20:,.0f} MiB.")


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16, UTF-32, Shift-JIS or cp1252."""
    raw = path.read_bytes()
    encoding = _encoding(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: this is not {encoding} text. Save it as UTF-8.") from None
    text = text.rstrip("\x00\x1a")  # padding, and the end-of-file mark of DOS
    if "\x00" in text:
        line = text.count("\n", 0, text.index("\x00")) + 1
        raise UserError(f"{path}, line {line}: a NUL byte. The file is damaged, or is not text.")
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE))


def _encoding(raw: bytes) -> str:
    for mark, encoding in _BOMS:
        if raw.startswith(mark):
            return encoding
    start = raw[:200]
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(high_bytes) / 2:
            return encoding
    # Other encodings hardly ever form valid UTF-8 sequences, so a file that has more of them than
    # faults is UTF-8 with damage, and must not be read as something else.
    utf8 = raw.decode("utf-8", "replace")
    faults = utf8.count("\ufffd")
    if faults == 0 or len(_WIDE.findall(utf8)) > 2 * faults:
        return "utf-8"
    return "cp932" if _is_shift_jis(raw) else "cp1252"


def _is_shift_jis(raw: bytes) -> bool:
    """Western accents may also decode as Shift-JIS, but into lone characters among Latin letters."""
    try:
        text = raw.decode("cp932")
    except UnicodeDecodeError:
        return False
    alone_in_field = re.findall(r"(?<![A-Za-z])[\u3040-\u30ff\u4e00-\u9fff](?![A-Za-z])", text)
    in_runs = sum(map(len, _JAPANESE_RUN.findall(text)))
    return max(in_runs, len(alone_in_field)) > len(_WIDE.findall(text)) / 2


def as_key(name: str) -> str:
    """One spelling for a column or setting: `Batch Size`, `batch-size` and `batch_size` agree."""
    return re.sub(r"[\s\-]+", "_", unicodedata.normalize("NFKC", name).strip().lower())


def as_text_cell(value: str) -> str:
    """Keep a spreadsheet from running a cell as a formula: a leading apostrophe marks text."""
    return f"'{value}" if _FORMULA.match(value) else value


def from_text_cell(cell: str) -> str:
    """The inverse of `as_text_cell`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def csv_text(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """CSV in which text stays text."""
    buffer = io.StringIO()
    cells = ([as_text_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(buffer, delimiter=delimiter).writerows(cells)
    return buffer.getvalue()
