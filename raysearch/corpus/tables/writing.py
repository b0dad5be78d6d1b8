"""Writing tables, in the format that the file's suffix names."""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.atomic_files import write_atomically
from raysearch.errors import UserError
from raysearch.features.cache import cache_root
from raysearch.remote import is_address
from raysearch.text import csv_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


def arrow_column(values: Any) -> pa.Array:
    """Convert values to an Arrow array. Values of mixed types, or of a type that Arrow lacks, become text."""
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in values])


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def table_format(path: Path) -> str:
    """Return the path's suffix in lower case. Raises `UserError` if it names no format that can be written."""
    if path.is_dir() or path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} must be a file whose name ends in one of {', '.join(SUFFIXES)}.")
    return path.suffix.lower()


def table_bytes(columns: Mapping[str, Sequence[Any]], path: Path) -> bytes:
    """Return the content of a file with these columns, in the format that `path` names."""
    suffix = table_format(path)
    if suffix == ".parquet":
        return parquet_bytes(pa.table(dict(columns)))
    rows = zip(*columns.values(), strict=True)
    if suffix == ".jsonl":
        records = (dict(zip(columns, row, strict=True)) for row in rows)
        return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
    delimiter = "\t" if suffix == ".tsv" else ","
    return csv_text([columns, *rows], delimiter).encode()


class OutTable:
    """The table that a command writes to `--out`.

    Without `overwrite`, it replaces only a file that is exactly what a command last wrote at that path. The columns
    cannot tell that, since a user may have chosen the same ones, or edited the rows. So the cache keeps a checksum of
    each table that was written. If the checksum is lost, the file counts as the user's.
    """

    def __init__(self, path: str | Path, overwrite: bool) -> None:
        """Raise a `UserError` if the path cannot be written. Call this before the work, so that none is wasted."""
        if is_address(path):
            raise UserError(f"--out is {path}, but a table is written only to a local file.")
        self._name = Path(path).expanduser()
        self._overwrite = overwrite
        self.path = self._name.resolve()
        path_hash = hashlib.blake2b(os.fsencode(self.path), digest_size=16).hexdigest()
        self._checksum_file = cache_root() / "written-1" / path_hash
        table_format(self._name)
        folder = next(parent for parent in self.path.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"{self._name} cannot be written, since {folder} is no folder that you may write in.")
        self._require_replaceable()

    def _require_replaceable(self) -> None:
        if self._overwrite or not self.path.exists():
            return
        with contextlib.suppress(OSError):
            checksum = self._checksum_file.read_bytes()
            with self.path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").digest() == checksum:
                    return
        raise UserError(
            f"{self._name} exists, and is not as raysearch wrote it. Choose another --out, or add --overwrite."
        )

    def write(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """Write the table atomically."""
        content = table_bytes(columns, self._name)

        def make(partial: Path) -> None:
            partial.touch()
            if self.path.exists():
                shutil.copymode(self.path, partial)  # a private table stays private
            partial.write_bytes(content)
            self._require_replaceable()  # it may have been edited in the meantime

        write_atomically(self.path, make)
        with contextlib.suppress(OSError):
            write_atomically(self._checksum_file, lambda partial: partial.write_bytes(hashlib.sha256(content).digest()))
