"""Whole files under one root, on a local disk or in any `pyarrow.fs` store."""

import contextlib
import json
import re
import uuid
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from raysearch.data.table_writing import parquet_bytes
from raysearch.errors import UserError


def _open(location: str) -> tuple[pafs.FileSystem, str]:
    if "://" not in location:
        return pafs.LocalFileSystem(), str(Path(location).expanduser().resolve())
    try:
        return pafs.FileSystem.from_uri(location)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{location} cannot be opened: {error}") from None


class Store:
    def __init__(self, location: str | Path) -> None:
        self.fs, self.root = _open(str(location))
        self.root = self.root.rstrip("/")
        self.local = Path(self.root) if isinstance(self.fs, pafs.LocalFileSystem) else None
        self.location = self.root if self.local else str(location)

    def address(self, name: str) -> str:
        """Where a file is, for people."""
        base = self.root if self.local else self.location.partition("?")[0].rstrip("/")
        return f"{base}/{name}"

    def exists(self, name: str) -> bool:
        return bool(self.fs.get_file_info(f"{self.root}/{name}".rstrip("/")).type != pafs.FileType.NotFound)

    def names(self, folder: str = "") -> list[str]:
        if self.local and (self.local / folder).is_file():
            raise UserError(f"{self.local / folder} is a file, not a folder.")
        selector = pafs.FileSelector(f"{self.root}/{folder}".rstrip("/"), allow_not_found=True)
        return sorted(entry.base_name for entry in self.fs.get_file_info(selector))

    def read(self, name: str) -> bytes:
        with self.fs.open_input_stream(f"{self.root}/{name}", compression=None) as file:
            return bytes(file.read())

    def write(self, name: str, content: bytes) -> None:
        """A reader sees the old content or the new, never a part.

        An object store gives that by itself, and has no rename. A local disk needs one.
        """
        if self.local is None:
            with self.fs.open_output_stream(f"{self.root}/{name}", compression=None) as file:
                file.write(content)
            return
        path = self.local / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.fs.delete_file(f"{self.root}/{name}")

    def read_json(self, name: str) -> Any:
        """None if the file is not there."""
        try:
            return json.loads(self.read(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError as error:
            raise UserError(f"{self.address(name)} is damaged: {error}.") from None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode())

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        try:
            return pq.ParquetFile(pa.BufferReader(self.read(name))).read(columns, use_threads=False)
        except pa.ArrowInvalid as error:
            raise UserError(f"{self.address(name)} is damaged: {error}") from None

    def write_table(self, name: str, table: pa.Table) -> None:
        self.write(name, parquet_bytes(table))


def file_name(text: str) -> str:
    """Readable, safe in any store, and different for different texts."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', text).strip('-')[:60]}-{zlib.crc32(text.encode()):08x}"
