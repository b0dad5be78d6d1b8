"""Files in object stores, read through `pyarrow.fs`.

An address is a URL such as `s3://bucket/key?endpoint_override=host:9000`.
"""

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
# How long to retry a store that has answered before. One that never has is probably misspelt, and is not retried.
RETRY_SECONDS = 300.0
_ADDRESS = re.compile(r"([a-z][a-z0-9+]+)://([^/?]*)([^?]*)(\?.*)?", re.DOTALL)
_TRANSIENT_ERROR = re.compile(
    r"(?s).*(NETWORK_CONNECTION|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|"
    r"NO_SUCH_UPLOAD|HTTP status (5\d\d|429)|UNAVAILABLE|DEADLINE_EXCEEDED)"
)
_SECRET = re.compile(r"secret|password|token|signature|credential|access_key|api_?key|^sig$", re.IGNORECASE)
_reached_stores: set[str] = set()


def is_address(text: object) -> bool:
    return isinstance(text, str) and bool(_ADDRESS.fullmatch(text))


def names_a_secret(name: str) -> bool:
    """Return whether a parameter with this name probably holds a credential."""
    return bool(_SECRET.search(name))


def _parts(address: str) -> tuple[str, str, str, str]:
    """Split an address into its scheme, bucket, path and query. The query includes its `?`."""
    match = _ADDRESS.fullmatch(address)
    if match is None:
        raise UserError("An address looks like s3://BUCKET/FOLDER, in lower case up to the bucket.")
    scheme, bucket, path, query = match.groups("")
    # Addresses are printed, logged and stored, so they must hold no credentials.
    has_password = re.match(r"[^/@]*:[^@]*@", bucket + path)
    if has_password or any(names_a_secret(name) for name, _ in parse_qsl(query[1:])):
        raise UserError(
            f"An {scheme}:// address holds credentials, which would reach logs and the run folder. "
            "Leave them out, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the store's own variables."
        )
    return scheme, bucket, path, query


def checked(address: str) -> str:
    """Return the address. Raises `UserError` if it is malformed or holds credentials."""
    return "{}://{}{}{}".format(*_parts(address))


@functools.cache
def _file_system(scheme: str, bucket: str, query: str) -> tuple[pafs.FileSystem, str]:
    if scheme == "s3":
        if "AWS_ACCESS_KEY_ID" in os.environ:  # or the SDK would still ask the cloud's metadata address
            os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        # This uploads a small file in one request, so a process that is killed leaves no unfinished upload.
        query = "?" + urlencode({"allow_delayed_open": "true"} | dict(parse_qsl(query[1:])))
    return pafs.FileSystem.from_uri(f"{scheme}://{bucket}/{query}")


def open_address(address: str) -> tuple[pafs.FileSystem, str]:
    """Return the file system of an address and the path within it. Raises `UserError` if it cannot be opened."""
    scheme, bucket, path, query = _parts(address)
    try:
        system, root = _file_system(scheme, bucket, query)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{address} cannot be opened: {error}") from None
    return system, root.rstrip("/") + unquote(path)


def beside(address: str, name: str) -> str:
    """Return the address of `name`, which is a path relative to the folder of `address`."""
    scheme, bucket, path, query = _parts(address)
    joined = posixpath.join(posixpath.dirname(path), quote(name))
    return f"{scheme}://{bucket}{posixpath.normpath(joined)}{query}"


def _store_of(address: str) -> str:
    scheme, _, _, query = _parts(address)
    return scheme + query


def expect(address: str) -> None:
    """Record that another process has reached this store, so that this process retries it from its first request."""
    if is_address(address):
        _reached_stores.add(_store_of(address))


def with_retries(address: str, action: Callable[[], Result]) -> Result:
    """Call `action`, and retry it while the store at `address` is temporarily unavailable.

    A missing file raises `FileNotFoundError`. Any other `OSError` becomes a `StorageError`.
    """
    store = _store_of(address)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(OSError) & tenacity.retry_if_exception_message(match=_TRANSIENT_ERROR),
        wait=tenacity.wait_exponential(0.25, max=5),
        stop=tenacity.stop_after_delay(RETRY_SECONDS if store in _reached_stores else 0.0),
        reraise=True,
    )
    try:
        result = retrying(action)
    except FileNotFoundError:
        _reached_stores.add(store)
        raise
    except OSError as error:
        raise StorageError(f"{address.partition('?')[0]}: {error}") from None
    _reached_stores.add(store)
    return result


def read_whole(system: pafs.FileSystem, path: str) -> bytes:
    """Read one consistent version of a file that another process may replace or delete meanwhile.

    pyarrow asks an object store for the size, and then for that many bytes of whatever is there by then.
    So the result of a read, or its error, is trusted only if the file is still the same afterwards.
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
        return (latest.size(), latest.metadata()) == (file.size(), file.metadata())  # metadata has the ETag


def read_address(address: str, limit_bytes: int) -> bytes:
    """Return the content of a remote file. Raises `UserError` if it is larger than `limit_bytes`."""
    system, path = open_address(address)

    def read() -> bytes:
        with system.open_input_file(path) as file:
            if file.size() > limit_bytes:
                raise UserError(f"{address} is larger than {limit_bytes / 2**20:,.0f} MiB, which is the limit.")
            return bytes(file.read())

    return with_retries(address, read)
