"""Whole files under one root, on a local disk or in any `pyarrow.fs` store.

A folder may come from anyone, and many names are read from its own files. So no name leads out of the root, and
nothing is written through a link that does.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs as pafs

from raysearch.atomic_files import write_atomically
from raysearch.errors import StorageError, UserError
from raysearch.progress import Activity
from raysearch.remote import open_address, read_whole, with_retries
from raysearch.runs import checksums

Result = TypeVar("Result")


def _open(location: str) -> tuple[pafs.FileSystem, str]:
    if "://" not in location:
        return pafs.LocalFileSystem(), str(Path(location).expanduser().resolve())
    return open_address(location)


class Store:
    """A folder on a local disk or in an object store. Files are named by their paths inside it."""

    def __init__(self, location: str | Path) -> None:
        self.fs, self.root = _open(str(location))
        self.root = self.root.rstrip("/")
        self.local = Path(self.root) if isinstance(self.fs, pafs.LocalFileSystem) else None
        self.location = self.root if self.local else str(location)
        self.refusal: str | None = None  # why this process may write no more
        self.activity: Activity | None = None  # what this process is doing, for its lease

    def _do(self, action: Callable[[], Result]) -> Result:
        """Run the action. On an object store, try it again if it fails."""
        if self.local:
            return action()
        return with_retries(self.location, action)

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
        if not self.local:
            return
        real_path = os.path.realpath(self._path(folder))
        if not Path(real_path).is_relative_to(self.local):
            raise UserError(
                f"{self.address(folder)} leads by a link to {real_path}, and raysearch writes only inside "
                f"{self.location}. Put a copy in the link's place, or link the whole folder."
            )

    def _target(self, name: str) -> str:
        """Return the path to write to. A file that is a link is replaced or deleted, and never written through."""
        self._require_writable()
        path = self._path(name)
        self._require_no_way_out(name.rpartition("/")[0])
        return path

    def writable(self, name: str) -> Path:
        """Return a path on the local disk, for a caller that opens the file itself."""
        self._require_no_way_out(name)
        return Path(self._target(name))

    def inner_location(self, name: str) -> str:
        """Return the location of a subfolder, to open as a store of its own."""
        self._require_no_way_out(name)
        if self.local:
            return self.address(name)
        _, question_mark, options = self.location.partition("?")
        return self.address(name) + question_mark + options

    def address(self, name: str) -> str:
        """Return where a file is, to show to the user."""
        base = self.root if self.local else self.location.partition("?")[0].rstrip("/")
        return f"{base}/{name}"

    def exists(self, name: str) -> bool:
        path = self._path(name)
        return bool(self._do(lambda: self.fs.get_file_info(path)).type != pafs.FileType.NotFound)

    def modified(self, name: str) -> float:
        """Return when the file was last written, in seconds since 1970, or 0 if it is not there."""
        path = self._path(name)
        return float(self._do(lambda: self.fs.get_file_info(path)).mtime_ns or 0) / 1e9

    def names(self, folder: str = "", suffix: str | tuple[str, ...] = "") -> list[str]:
        """Return the sorted names in a folder. With a `suffix`, hidden and other stray files are left out."""
        path = self._path(folder)
        if self.local and Path(path).is_file():
            raise UserError(f"{path} is a file, not a folder.")
        selector = pafs.FileSelector(path, allow_not_found=True)
        names = sorted(entry.base_name for entry in self._do(lambda: self.fs.get_file_info(selector)))
        if not suffix:
            return names
        return [name for name in names if name.endswith(suffix) and not name.startswith(".")]

    def damaged(self, name: str, cause: object = None) -> UserError:
        """Return the error for a damaged file, or for a missing one if there is no `cause`."""
        state = "is missing" if cause is None else f"is damaged ({str(cause).rstrip('.')})"
        return UserError(f"{self.address(name)} {state}. Restore it from a copy, or make the folder anew.")

    def _read_required(self, name: str) -> bytes:
        content = self.find(name)
        if content is None:
            raise self.damaged(name)
        return content

    def read_tensors(self, name: str) -> bytes:
        """Return the bytes of a safetensors file. Raises UserError if it is missing or damaged."""
        content = self._read_required(name)
        try:
            checksums.verify_tensors(content)
        except ValueError as error:
            raise self.damaged(name, error) from None
        return content

    def write_tensors(self, name: str, content: bytes) -> None:
        self.write(name, checksums.encode_tensors(content))

    def read_checked(self, folder: str, names: Iterable[str], listed: Mapping[str, str | int]) -> dict[str, bytes]:
        """Return the named files of an adapter, and any other whose checksum is `listed`, each verified."""
        files = {}
        for name in sorted({*names, *listed}):
            path = folder + name
            content = self.read_tensors(path) if name.endswith(".safetensors") else self._read_required(path)
            if name in listed and not checksums.is_as_listed(checksums.checksum([content]), listed[name]):
                raise self.damaged(path, checksums.DIFFERS)
            if name.endswith(".json"):
                self.read_json(path)  # it raises if the file is no JSON
            files[name] = content
        return files

    def read(self, name: str) -> bytes:
        return self._do(lambda: read_whole(self.fs, self._path(name)))

    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically: a reader sees the old content or the new, and never a part.

        An object store guarantees that by itself, and has no rename. A local disk needs one.
        """

        def upload() -> None:
            with self.fs.open_output_stream(self._target(name), compression=None) as file:
                file.write(content)

        if self.local is None:
            self._do(upload)
        else:
            write_atomically(Path(self._target(name)), lambda partial: partial.write_bytes(content))

    def copy(self, source: str, name: str) -> None:
        """Copy a file. The copy takes no space on a disk with hard links, and an object store copies by itself."""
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
        """Return the file's bytes, or None if it is not there."""
        try:
            return self.read(name)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read_json(self, name: str) -> Any:
        """Return the file's value, or None if it is not there. Raises UserError if it is damaged."""
        content = self.find(name)
        if content is None:
            return None
        try:
            return checksums.decode_json(content)
        except checksums.ChecksumMismatch as error:
            raise self.damaged(name, f'{error}; after an edit by hand, delete its line "{checksums.KEY}"') from None
        except (ValueError, RecursionError) as error:
            raise self.damaged(name, error) from None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, checksums.encode_json(value))

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Return a Parquet table, or some of its columns. Raises UserError if it is missing or damaged."""
        content = self._read_required(name)
        try:
            table = checksums.decode_table(content)
            return table.select(columns or table.column_names)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            # The bytes are in memory already, so even an OSError means damage, and no fault of the disk.
            raise self.damaged(name, error) from None

    def write_table(self, name: str, table: pa.Table) -> None:
        self.write(name, checksums.encode_table(table))
