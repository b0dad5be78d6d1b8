"""Addresses such as `s3://bucket/key?endpoint_override=host:9000`, through `pyarrow.fs`."""

import functools
import os
import posixpath
import re
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa
import pyarrow.fs as pafs
import tenacity

from raysearch.errors import StorageError, UserError

Result = TypeVar("Result")

DATASETS = "hf://datasets/"  # on the Hugging Face hub
PATIENCE_SECONDS = 300.0  # for a store that has answered before; one that never has is probably misspelt
_ADDRESS = re.compile(r"([a-z][a-z0-9+]+)://([^/?]*)([^?]*)(\?.*)?", re.DOTALL)
_PASSING = re.compile(
    r"(?s).*(NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|"
    r"NO_SUCH_UPLOAD|HTTP status (5\d\d|429)|UNAVAILABLE|DEADLINE_EXCEEDED)"
)
_SECRET = re.compile(r"secret|password|token|signature|credential|access_key|api_?key|^sig$", re.IGNORECASE)
_answered: set[str] = set()


def is_address(text: object) -> bool:
    return isinstance(text, str) and bool(_ADDRESS.fullmatch(text))


def names_a_secret(name: str) -> bool:
    return bool(_SECRET.search(name))


def _parts(address: str) -> tuple[str, str, str, str]:
    match = _ADDRESS.fullmatch(address)
    if match is None:
        raise UserError("An address looks like s3://BUCKET/FOLDER, in lower case up to the bucket.")
    scheme, bucket, path, query = match.groups("")
    # Addresses are printed, logged and stored.
    if re.match(r"[^/@]*:[^@]*@", bucket + path) or any(names_a_secret(name) for name, _ in parse_qsl(query[1:])):
        raise UserError(
            f"An {scheme}:// address holds credentials, which would reach logs and the run folder. "
            "Leave them out, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the store's own variables."
        )
    return scheme, bucket, path, query


def checked(address: str) -> str:
    return "{}://{}{}{}".format(*_parts(address))


@functools.cache
def _file_system(scheme: str, bucket: str, query: str) -> tuple[pafs.FileSystem, str]:
    if scheme == "s3":
        if "AWS_ACCESS_KEY_ID" in os.environ:  # or the SDK would still ask the cloud's metadata address
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        # A small file in one request, and no unfinished upload left by a process that is killed.
        query = "?" + urlencode({"allow_delayed_open": "true"} | dict(parse_qsl(query[1:])))
    return pafs.FileSystem.from_uri(f"{scheme}://{bucket}/{query}")


def open_address(address: str) -> tuple[pafs.FileSystem, str]:
    scheme, bucket, path, query = _parts(address)
    try:
        system, root = _file_system(scheme, bucket, query)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{address} cannot be opened: {error}") from None
    return system, root.rstrip("/") + unquote(path)


def beside(address: str, name: str) -> str:
    """The address of a path that counts from the folder of `address`."""
    scheme, bucket, path, query = _parts(address)
    return f"{scheme}://{bucket}{posixpath.normpath(posixpath.join(posixpath.dirname(path), quote(name)))}{query}"


def _store_of(address: str) -> str:
    scheme, _, _, query = _parts(address)
    return scheme + query


def expect(address: str) -> None:
    """For a process that has not reached this store yet, but knows that another has."""
    if is_address(address):
        _answered.add(_store_of(address))


def with_retries(address: str, action: Callable[[], Result]) -> Result:
    """Wait out a store that is away. Any fault but a missing file becomes a `StorageError`."""
    store = _store_of(address)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(OSError) & tenacity.retry_if_exception_message(match=_PASSING),
        wait=tenacity.wait_exponential(0.25, max=5),
        stop=tenacity.stop_after_delay(PATIENCE_SECONDS * (store in _answered)),
        reraise=True,
    )
    try:
        result = retrying(action)
    except FileNotFoundError:
        _answered.add(store)
        raise
    except OSError as error:
        raise StorageError(f"{address.partition('?')[0]}: {error}") from None
    _answered.add(store)
    return result


def read_whole(system: pafs.FileSystem, path: str) -> bytes:
    """One version of a file that another process may replace or delete meanwhile.

    pyarrow asks an object store for the size, and then for that many bytes of whatever is there by then.
    A read therefore counts, and so does its failure, only if the file is still the same afterwards.
    """
    while True:
        with system.open_input_file(path) as file:
            try:
                content = bytes(file.read())
            except OSError:
                if _is_current(file, system, path):
                    raise
            else:
                if isinstance(system, pafs.LocalFileSystem) or _is_current(file, system, path):
                    return content


def _is_current(file: pa.NativeFile, system: pafs.FileSystem, path: str) -> bool:
    with system.open_input_file(path) as latest:
        return (latest.size(), latest.metadata()) == (file.size(), file.metadata())  # which has the ETag


def read_address(address: str, limit_bytes: int) -> bytes:
    system, path = open_address(address)

    def read() -> bytes:
        with system.open_input_file(path) as file:
            if file.size() > limit_bytes:
                raise UserError(f"{address} is larger than {limit_bytes / 2**20:,.0f} MiB, which is the limit.")
            return bytes(file.read())

    return with_retries(address, read)
