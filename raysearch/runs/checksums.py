"""Checksums of stored files, and the writing and checking of each format that carries one.

A checksum is the CRC-32 of a file's content: the text of a JSON record, the values of a table, or the tensors of a
safetensors file. It is stored in the file's own metadata under the name `checksum`. So the file and its checksum are
replaced in one atomic write, and other programs read the file as usual. A file without a checksum is accepted.

The files of an adapter and of an ONNX model are in other libraries' formats, and are stored unchanged. Their content is
all of their bytes, and their checksums are listed beside them.
"""

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.runs import upgrade_checksums

KEY = "checksum"
DIFFERS = "its checksum differs"
_BLOCK_BYTES = 2**22
_TENSOR_METADATA = "__metadata__"


class ChecksumMismatch(ValueError):
    """A file's content is not what was written."""

    def __init__(self) -> None:
        super().__init__(DIFFERS)


def checksum(content: Iterable[bytes | memoryview]) -> str:
    """Return the CRC-32 and the size in bytes of content that comes in parts, as in `1a2b3c4d/1234`."""
    crc = 0
    size = 0
    for part in content:
        crc = zlib.crc32(part, crc)
        size += len(part)
    return f"{crc:08x}/{size}"


def checksums_of(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the checksum of each file, by name."""
    return {name: checksum([content]) for name, content in files.items()}


def checksum_of_file(path: Path) -> str:
    """Return the checksum of a file that may be too large to read at once."""
    with path.open("rb") as file:
        return checksum(iter(lambda: file.read(_BLOCK_BYTES), b""))


def is_as_listed(found: str, listed: str | int) -> bool:
    """Return whether a file's checksum is the one that is listed for it."""
    return found == listed or upgrade_checksums.is_bare_crc_of(listed, found)


def _verify(stored: object, content: Iterable[bytes | memoryview]) -> None:
    if not isinstance(stored, str) or stored.startswith(upgrade_checksums.PREFIX):
        return
    if stored != checksum(content):
        raise ChecksumMismatch


def _verify_as_earlier_releases(file: bytes) -> None:
    if upgrade_checksums.is_damaged(file):
        raise ChecksumMismatch


# JSON. The checksum is the first field, on a line of its own. The content is the text after that line.


def encode_json(value: Any) -> bytes:
    """Return the value as a JSON file. Only a mapping with fields gets a checksum."""
    text = _json_text(value)
    if not isinstance(value, dict) or not value:
        return text
    _, _, content = text.partition(b"\n")
    return _json_text({KEY: checksum([content])} | value)


def _json_text(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode()


def decode_json(file: bytes) -> Any:
    """Return the file's value without its checksum. Raises ValueError if the file is damaged.

    Damage keeps the size of the text or makes it unreadable. So readable text of another size was edited on purpose,
    and is accepted.
    """
    _verify_as_earlier_releases(file)
    value = json.loads(file)
    if not isinstance(value, dict):
        return value
    content = file.split(b"\n", 2)[-1]
    # The checksum is found by its place, since its name may be what is damaged.
    first_field = next(iter(value.values()), None)
    is_unedited = isinstance(first_field, str) and re.fullmatch(rf".{{8}}/{len(content)}", first_field)
    stored = value.pop(KEY, None)
    if is_unedited and stored != checksum([content]):
        raise ChecksumMismatch
    return value


# Parquet. Its own checksums cover neither the headers of its pages nor its footer, so they would not be enough.


def encode_table(table: pa.Table) -> bytes:
    """Return the table as a Parquet file."""
    table = table.replace_schema_metadata(None)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema) as writer:
        writer.write_table(table)
        # In the file's metadata and not the schema's, which a program that rewrites the table would copy.
        writer.add_key_value_metadata({KEY: checksum(_table_content(table))})
    return bytes(sink.getvalue())


def decode_table(file: bytes) -> pa.Table:
    """Return the file's table. Raises ValueError, OSError or one of pyarrow's errors if the file is damaged."""
    _verify_as_earlier_releases(file)
    parquet = pq.ParquetFile(pa.BufferReader(file))
    table = parquet.read(use_threads=False)
    table.validate(full=True)
    if len(table) != parquet.metadata.num_rows:  # a damaged footer can lose its rows and its checksum together
        raise ChecksumMismatch
    metadata = parquet.metadata.metadata or {}
    if KEY.encode() in metadata:
        _verify(metadata[KEY.encode()].decode(), _table_content(table))
    return table.replace_schema_metadata(None)


def _table_content(table: pa.Table) -> Iterator[bytes]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        yield name.encode()
        yield from _array_content(column.combine_chunks())


def _array_content(array: pa.Array) -> Iterator[bytes]:
    """Yield the array's values as bytes that depend neither on its layout in memory nor on pyarrow's version."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    yield f"{len(array)} values, {array.null_count} null".encode()
    if array.null_count == len(array):
        return
    if array.null_count:
        yield array.is_null().to_numpy(zero_copy_only=False).tobytes()
        array = array.drop_null()
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type) or pa.types.is_boolean(array.type):
        numbers = array.to_numpy(zero_copy_only=False)
        yield numbers.dtype.str.encode()
        yield numbers.tobytes()
    elif array.type in (pa.string(), pa.binary()):
        _, offset_buffer, data = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, 4 * array.offset)
        yield str(array.type).encode()
        yield np.diff(offsets).tobytes()
        yield data[int(offsets[0]) : int(offsets[-1])].to_pybytes() if data else b""
    elif pa.types.is_list(array.type) or pa.types.is_large_list(array.type) or pa.types.is_fixed_size_list(array.type):
        yield from _array_content(array.value_lengths())
        yield from _array_content(array.flatten())
    elif pa.types.is_struct(array.type):
        for field, values in zip(array.type, array.flatten(), strict=True):
            yield field.name.encode()
            yield from _array_content(values)
    else:
        yield json.dumps(array.to_pylist(), default=str).encode()


# safetensors


def encode_tensors(file: bytes) -> bytes:
    """Return a safetensors file with the same tensors and metadata, and with their checksum."""
    import safetensors.torch  # only training writes tensors, and only the `train` extra installs this

    metadata, _, _ = _tensor_parts(file)
    metadata[KEY] = checksum(_tensor_content(file))
    return safetensors.torch.save(safetensors.torch.load(file), metadata)


def verify_tensors(file: bytes) -> None:
    """Raise ValueError if the safetensors file is damaged, or is not of the length that its header states."""
    try:
        metadata, tensors, data_start = _tensor_parts(file)
        stated_length = data_start + max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
    except (ValueError, AttributeError, LookupError, TypeError):
        raise ValueError("it has no header") from None
    if stated_length != len(file):
        raise ValueError(f"it has {len(file):,} of {stated_length:,} bytes")
    _verify_as_earlier_releases(file)
    try:
        _verify(metadata.get(KEY), _tensor_content(file))
    except (KeyError, TypeError):  # a tensor's description is damaged
        raise ChecksumMismatch from None


def _tensor_parts(file: bytes) -> tuple[dict[str, str], dict[str, Any], int]:
    """Return the file's metadata, each tensor's description, and the place from which their offsets count."""
    data_start = 8 + int.from_bytes(file[:8], "little")
    tensors = json.loads(file[8:data_start])
    metadata = dict(tensors.pop(_TENSOR_METADATA, None) or {})
    return metadata, tensors, data_start


def _tensor_content(file: bytes) -> Iterator[bytes | memoryview]:
    metadata, tensors, data_start = _tensor_parts(file)
    metadata.pop(KEY, None)
    yield json.dumps(metadata, sort_keys=True).encode()
    data = memoryview(file)[data_start:]
    for name, tensor in sorted(tensors.items()):
        start, end = tensor["data_offsets"]
        yield json.dumps([name, tensor["dtype"], tensor["shape"]]).encode()
        yield data[start:end]
