"""Tables out, in the format that a file's suffix names."""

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
    """Values of several types, or of one that Arrow lacks, become text."""
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in values])


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def table_format(path: Path) -> str:
    if path.is_dir() or path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} must be a file whose name ends in one of {', '.join(SUFFIXES)}.")
    return path.suffix.lower()


def table_bytes(columns: Mapping[str, Sequence[Any]], path: Path) -> bytes:
    suffix, rows = table_format(path), zip(*columns.values(), strict=True)
    if suffix == ".parquet":
        return parquet_bytes(pa.table(dict(columns)))
    if suffix == ".jsonl":
        return "".join(
            json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False) + "\n" for row in rows
        ).encode()
    return csv_text([columns, *rows], "\t" if suffix == ".tsv" else ",").encode()


class OutTable:
    """A command's `--out`. It replaces only a file that is, to the byte, what a command last wrote at that place.

    No look at its columns could tell that, since a user may have made them so, or edited the rows. So the cache keeps
    a receipt. If that is lost, the file counts as the user's.
    """

    def __init__(self, path: str | Path, overwrite: bool) -> None:
        """Made before the work, so that a refusal costs none."""
        if is_address(path):
            raise UserError(f"--out is {path}, but a table is written only to a local file.")
        self._name, self._overwrite = Path(path).expanduser(), overwrite
        self.path = self._name.resolve()
        place = hashlib.blake2b(os.fsencode(self.path), digest_size=16).hexdigest()
        self._receipt = cache_root() / "written-1" / place
        table_format(self._name)
        folder = next(own for own in self.path.parents if own.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"{self._name} cannot be written, since {folder} is no folder that you may write in.")
        self._require_replaceable()

    def _require_replaceable(self) -> None:
        if self._overwrite or not self.path.exists():
            return
        with contextlib.suppress(OSError):
            receipt = self._receipt.read_bytes()
            with self.path.open("rb") as file:
                if hashlib.file_digest(file, "sha256").digest() == receipt:
                    return
        raise UserError(
            f"{self._name} exists, and is not as raysearch wrote it. Choose another --out, or add --overwrite."
        )

    def write(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """Whole or not at all."""
        content = table_bytes(columns, self._name)

        def make(partial: Path) -> None:
            partial.touch()
            if self.path.exists():
                shutil.copymode(self.path, partial)  # a private table stays private
            partial.write_bytes(content)
            self._require_replaceable()  # it may have been edited in the meantime

        write_atomically(self.path, make)
        with contextlib.suppress(OSError):
            write_atomically(self._receipt, lambda partial: partial.write_bytes(hashlib.sha256(content).digest()))
