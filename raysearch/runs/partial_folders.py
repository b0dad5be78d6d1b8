"""Writes a new folder whole or not at all. What a killed process leaves is listed, and the next one clears it."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from raysearch.errors import DiskFull, StorageError, UserError, is_disk_full
from raysearch.runs.lease import hold_lease
from raysearch.runs.store import Store

_WORK = ".raysearch-unfinished"  # inside the folder: its parent may be another disk, or not the user's to write
_LIST = f"{_WORK}/files.json"  # what is being moved out of there


def _placed(store: Store) -> list[str]:
    """Return the files that an unfinished write had begun to move into the folder."""
    names = store.read_json(_LIST)
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def require_free(store: Store) -> None:
    """Raise UserError if the folder holds anything but the remains of an unfinished write."""
    if set(store.names()) - {_WORK, *(name.partition("/")[0] for name in _placed(store))}:
        raise UserError(f"{store.location} is not empty. Choose another --out.")


def _take_back(store: Store) -> None:
    """Delete what an unfinished write has left."""
    names = _placed(store)
    for name in reversed(names):
        store.delete(name)
    for folder in {name.partition("/")[0] for name in names if "/" in name}:
        if not store.names(folder):
            store.delete_folder(folder)
    store.delete_folder(f"{_WORK}/files")
    if names:
        store.delete(_LIST)


def _place(store: Store, scratch: Path, last: str) -> None:
    """Move the files from `scratch` into the store. They are listed first, so that they can be taken back."""
    files = {path.relative_to(scratch).as_posix(): path for path in scratch.rglob("*") if path.is_file()}
    names = sorted(files, key=lambda name: name == last)
    store.write_json(_LIST, names)
    for name in names:
        if store.local:
            shutil.copymode(store.local / _LIST, files[name])  # safetensors writes for the owner alone
            store.writable(name).parent.mkdir(exist_ok=True)
            files[name].replace(store.writable(name))
        else:
            store.write(name, files[name].read_bytes())


@contextlib.contextmanager
def _scratch(store: Store) -> Iterator[Path]:
    if store.local:
        folder = store.writable(f"{_WORK}/files")
        folder.mkdir()
        yield folder
    else:
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary)


@contextlib.contextmanager
def whole_folder(store: Store, last: str) -> Iterator[Path]:
    """Gives a local folder to write to. Its files then go to the store, and the one named `last` after all others."""
    require_free(store)
    is_new = store.local is not None and not store.local.exists()
    try:
        with hold_lease(Store(store.inner_location(_WORK))):
            require_free(store)
            _take_back(store)
            try:
                with _scratch(store) as scratch:
                    yield scratch
                    _place(store, scratch, last)
            except BaseException:
                _take_back(store)
                raise
            store.delete(_LIST)
    except Exception as error:
        if is_disk_full(error) and store.local:
            raise DiskFull.at(store.location, error) from None
        # safetensors and tokenizers report the system's errors as their own, in Rust's words.
        if isinstance(error, OSError) or re.search(r"\(os error \d+\)", str(error)):
            raise StorageError(
                f"{store.location} could not be written: {error}\nPut that right, and run the same command again."
            ) from None
        raise
    finally:
        with contextlib.suppress(OSError):
            if not store.names(_WORK, ".json"):  # neither another's lease, nor files still to take back
                store.delete_folder(_WORK)
            if is_new and store.local:
                store.local.rmdir()  # which refuses unless it is empty
