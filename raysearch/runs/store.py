"""Whole files under one root, on a local disk or in any `pyarrow.fs` store.

A folder may come from anyone, and many names are read from its own files. So no name leads out of the root, and
nothing is written through a link that does.
"""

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

from raysearch.atomic_files import write_atomically
from raysearch.errors import StorageError, UserError
from raysearch.remote import open_address, read_whole, with_retries
from raysearch.runs import checksums

Result = TypeVar("Result")
_DIFFERS = "its checksum differs"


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
        return action() if self.local else with_retries(self.location, action)

    def _require_writable(self) -> None:
        if self.refusal:
            raise StorageError(self.refusal)

    def _path(self, name: str) -> str:
        if name.startswith("/") or ".." in name.split("/") or re.search("[\0\ud800-\udfff]", name):
            raise UserError(
                f"{self.location} names the file {name!r}, which is not inside it. Restore the folder from a copy."
            )
        return f"{self.root}/{name}".rstrip("/")

    def _require_no_way_out(self, folder: str) -> None:
        if self.local and not Path(place := os.path.realpath(self._path(folder))).is_relative_to(self.local):
            raise UserError(
                f"{self.address(folder)} leads by a link to {place}, and raysearch writes only inside "
                f"{self.location}. Put a copy in the link's place, or link the whole folder."
            )

    def _target(self, name: str) -> str:
        """A file that is itself a link is replaced or deleted, and never written through."""
        self._require_writable()
        path = self._path(name)
        self._require_no_way_out(name.rpartition("/")[0])
        return path

    def writable(self, name: str) -> Path:
        """On a local disk, for a caller that opens the file itself."""
        self._require_no_way_out(name)
        return Path(self._target(name))

    def inner_location(self, name: str) -> str:
        """Of a folder in it that is a store of its own."""
        self._require_no_way_out(name)
        return self.address(name) + ("" if self.local else "".join(self.location.partition("?")[1:]))

    def address(self, name: str) -> str:
        """Where a file is, for people."""
        base = self.root if self.local else self.location.partition("?")[0].rstrip("/")
        return f"{base}/{name}"

    def exists(self, name: str) -> bool:
        path = self._path(name)
        return bool(self._do(lambda: self.fs.get_file_info(path)).type != pafs.FileType.NotFound)

    def modified(self, name: str) -> float:
        """When the file was last written, in seconds since 1970. 0 if it is not there."""
        path = self._path(name)
        return float(self._do(lambda: self.fs.get_file_info(path)).mtime_ns or 0) / 1e9

    def names(self, folder: str = "", suffix: str | tuple[str, ...] = "") -> list[str]:
        """With a `suffix`, without hidden and other stray files."""
        path = self._path(folder)
        if self.local and Path(path).is_file():
            raise UserError(f"{path} is a file, not a folder.")
        selector = pafs.FileSelector(path, allow_not_found=True)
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
        if checksums.is_broken(content):
            raise self.damaged(name, _DIFFERS)
        return content

    def read_checked(self, folder: str, names: Iterable[str], checksums: Mapping[str, int]) -> dict[str, bytes]:
        """Those files, and any other that has a checksum."""
        files = {}
        for name in sorted({*names, *checksums}):
            path = folder + name
            content = self.read_tensors(path) if name.endswith(".safetensors") else self.find(path)
            if content is None or checksums.get(name, checksum := zlib.crc32(content)) != checksum:
                raise self.damaged(path, None if content is None else _DIFFERS)
            if name.endswith(".json"):
                self.read_json(path)
            files[name] = content
        return files

    def read(self, name: str) -> bytes:
        return self._do(lambda: read_whole(self.fs, self._path(name)))

    def write(self, name: str, content: bytes) -> None:
        """A reader sees the old content or the new, never a part.

        An object store gives that by itself, and has no rename. A local disk needs one.
        """

        def upload() -> None:
            with self.fs.open_output_stream(self._target(name), compression=None) as file:
                file.write(content)

        if self.local is None:
            self._do(upload)
        else:
            write_atomically(Path(self._target(name)), lambda partial: partial.write_bytes(content))

    def copy(self, source: str, name: str) -> None:
        """It takes no room on a disk that has hard links, and an object store copies by itself."""
        if self.local is None:
            self._do(lambda: self.fs.copy_file(self._path(source), self._target(name)))
            return
        try:
            write_atomically(Path(self._target(name)), lambda partial: os.link(self._path(source), partial))
        except OSError:
            self.write(name, self.read(source))

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._do(lambda: self.fs.delete_file(self._target(name)))

    def delete_folder(self, name: str) -> None:
        self._require_no_way_out(name)
        with contextlib.suppress(FileNotFoundError):
            self._do(lambda: self.fs.delete_dir(self._target(name)))

    def find(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_json(self, name: str) -> Any:
        """None if the file is not there."""
        if (content := self.find(name)) is None:
            return None
        if checksums.is_broken(content):
            raise self.damaged(name, f'{_DIFFERS}; after an edit by hand, delete its line "{checksums.KEY}"')
        try:
            value = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise self.damaged(name, error) from None
        return {key: own for key, own in value.items() if key != checksums.KEY} if isinstance(value, dict) else value

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, checksums.sealed_json(value))

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        if (content := self.find(name)) is None or checksums.is_broken(content):
            raise self.damaged(name, None if content is None else _DIFFERS)
        try:
            table = pq.ParquetFile(pa.BufferReader(content)).read(columns, use_threads=False)
            table.validate(full=True)
            return table.select(columns or table.column_names).replace_schema_metadata(None)
        except (
            pa.ArrowException,
            OSError,
            ValueError,
            KeyError,
        ) as error:  # the bytes are here, so no disk is at fault
            raise self.damaged(name, error) from None

    def write_table(self, name: str, table: pa.Table) -> None:
        self.write(name, checksums.sealed_parquet(table))


def file_name(text: str) -> str:
    """Readable, safe in any store, and different for different texts."""
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', text).strip('-')[:60]}-{zlib.crc32(text.encode()):08x}"


def checksums_of(files: Mapping[str, bytes]) -> dict[str, int]:
    return {name: zlib.crc32(content) for name, content in files.items()}
