"""Whole files under one root, on a local disk or in any `pyarrow.fs` store."""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from raysearch.corpus.tables.writing import parquet_bytes
from raysearch.errors import StorageError, UserError
from raysearch.remote import open_address, patiently, read_whole
from raysearch.whole_files import put_whole

Result = TypeVar("Result")


def _open(location: str) -> tuple[pafs.FileSystem, str]:
    if "://" not in location:
        return pafs.LocalFileSystem(), str(Path(location).expanduser().resolve())
    return open_address(location)


class Store:
    def __init__(self, location: str | Path) -> None:
        self.fs, self.root = _open(str(location))
        self.root = self.root.rstrip("/")
        self.local = Path(self.root) if isinstance(self.fs, pafs.LocalFileSystem) else None
        self.location = self.root if self.local else str(location)
        self.refusal: str | None = None  # why this process may write no more

    def _do(self, action: Callable[[], Result]) -> Result:
        return action() if self.local else patiently(self.location, action)

    def _require_writable(self) -> None:
        if self.refusal:
            raise StorageError(self.refusal)

    def address(self, name: str) -> str:
        """Where a file is, for people."""
        base = self.root if self.local else self.location.partition("?")[0].rstrip("/")
        return f"{base}/{name}"

    def exists(self, name: str) -> bool:
        path = f"{self.root}/{name}".rstrip("/")
        return bool(self._do(lambda: self.fs.get_file_info(path)).type != pafs.FileType.NotFound)

    def names(self, folder: str = "", suffix: str | tuple[str, ...] = "") -> list[str]:
        """With a `suffix`, without hidden and other stray files."""
        if self.local and (self.local / folder).is_file():
            raise UserError(f"{self.local / folder} is a file, not a folder.")
        selector = pafs.FileSelector(f"{self.root}/{folder}".rstrip("/"), allow_not_found=True)
        names = sorted(entry.base_name for entry in self._do(lambda: self.fs.get_file_info(selector)))
        return [name for name in names if name.endswith(suffix) and name[0] != "."] if suffix else names

    def damaged(self, name: str, cause: object = None) -> UserError:
        state = "is missing" if cause is None else f"is damaged ({str(cause).rstrip('.')})"
        return UserError(f"{self.address(name)} {state}. Restore it from a copy, or make the folder anew.")

    def read_tensors(self, name: str) -> bytes:
        """A safetensors file, of the length that its header states."""
        if (content := self.find(name)) is None:
            raise self.damaged(name)
        try:
            size = int.from_bytes(content[:8], "little")
            tensors = [own for key, own in json.loads(content[8 : 8 + size]).items() if key != "__metadata__"]
            stated = 8 + size + max((own["data_offsets"][1] for own in tensors), default=0)
        except (ValueError, AttributeError, KeyError, TypeError):
            raise self.damaged(name, "it has no header") from None
        if stated != len(content):
            raise self.damaged(name, f"it has {len(content):,} of {stated:,} bytes")
        return content

    def read_checked(self, folder: str, names: Iterable[str], checksums: Mapping[str, int]) -> dict[str, bytes]:
        """Those files, and any other that has a checksum."""
        files = {}
        for name in sorted({*names, *checksums}):
            path = folder + name
            content = self.read_tensors(path) if name.endswith(".safetensors") else self.find(path)
            if content is None or checksums.get(name, checksum := zlib.crc32(content)) != checksum:
                raise self.damaged(path, None if content is None else "its checksum differs")
            if name.endswith(".json"):
                self.read_json(path)
            files[name] = content
        return files

    def read(self, name: str) -> bytes:
        return self._do(lambda: read_whole(self.fs, f"{self.root}/{name}"))

    def write(self, name: str, content: bytes) -> None:
        """A reader sees the old content or the new, never a part.

        An object store gives that by itself, and has no rename. A local disk needs one.
        """

        def upload() -> None:
            self._require_writable()
            with self.fs.open_output_stream(f"{self.root}/{name}", compression=None) as file:
                file.write(content)

        if self.local is None:
            self._do(upload)
        else:
            self._put(self.local / name, lambda partial: partial.write_bytes(content))

    def copy(self, source: str, name: str) -> None:
        """It takes no room on a disk that has hard links, and an object store copies by itself."""
        if self.local is None:
            self._do(lambda: self.fs.copy_file(f"{self.root}/{source}", f"{self.root}/{name}"))
            return
        try:
            self._put(self.local / name, lambda partial: os.link(f"{self.root}/{source}", partial))
        except OSError:
            self.write(name, self.read(source))

    def _put(self, path: Path, make: Callable[[Path], object]) -> None:
        self._require_writable()
        put_whole(path, make)

    def delete(self, name: str) -> None:
        self._require_writable()
        with contextlib.suppress(FileNotFoundError):
            self._do(lambda: self.fs.delete_file(f"{self.root}/{name}"))

    def find(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_json(self, name: str) -> Any:
        """None if the file is not there."""
        content = self.find(name)
        try:
            return None if content is None else json.loads(content)
        except ValueError as error:
            raise self.damaged(name, error) from None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode())

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        try:
            return pq.ParquetFile(pa.BufferReader(self.read(name))).read(columns, use_threads=False)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise self.damaged(name, None if isinstance(error, FileNotFoundError) else error) from None

    def write_table(self, name: str, table: pa.Table) -> None:
        self.write(name, parquet_bytes(table))


def file_name(text: str) -> str:
    """Readable, safe in any store, and different for different texts."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', text).strip('-')[:60]}-{zlib.crc32(text.encode()):08x}"


def checksums_of(files: Mapping[str, bytes]) -> dict[str, int]:
    return {name: zlib.crc32(content) for name, content in files.items()}
