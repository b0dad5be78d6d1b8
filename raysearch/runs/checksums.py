"""A stored file carries the checksum of its own bytes, in a field that other readers of its format pass over.

The seal also states the file's length. Damage leaves that as it is or makes the file unreadable, so a readable file of
another length was rewritten on purpose. It is taken as it stands, like one from before there were seals.
"""

import json
import re
import zlib
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

KEY = "checksum"
_BLANK = "crc32 00000000 of 000000000000 bytes"
_SEAL = re.compile(rb"crc32 [0-9a-f]{8} of (\d{12}) bytes")


def _seal_for(content: bytes, found: re.Match[bytes]) -> bytes:
    view = memoryview(content)
    checksum = zlib.crc32(view[found.end() :], zlib.crc32(view[: found.start()]))
    return f"crc32 {checksum:08x} of {len(content):012d} bytes".encode()


def _find(content: bytes) -> re.Match[bytes] | None:
    """It comes before a user's text, or in Parquet after it."""
    start = content.rfind(b"crc32 ") if content.startswith(b"PAR1") else content.find(b"crc32 ", 0, 64)
    return _SEAL.match(content, start) if start >= 0 else None


def _filled(content: bytes) -> bytes:
    found, view = _find(content), memoryview(content)
    assert found
    return b"".join((view[: found.start()], _seal_for(content, found), view[found.end() :]))


def is_broken(content: bytes) -> bool:
    found = _find(content)
    return found is not None and int(found[1]) == len(content) and found[0] != _seal_for(content, found)


def sealed_json(value: Any) -> bytes:
    """Only a mapping has room for a seal."""
    has_room = isinstance(value, dict)
    tree = {KEY: _BLANK} | value if has_room else value
    content = json.dumps(tree, indent=1, ensure_ascii=False, allow_nan=False).encode()
    return _filled(content) if has_room else content


def sealed_parquet(table: pa.Table) -> bytes:
    """Parquet's own checksums cover neither the headers of its pages nor its footer."""
    sink, table = pa.BufferOutputStream(), table.replace_schema_metadata(None)
    with pq.ParquetWriter(sink, table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({KEY: _BLANK})
    return _filled(bytes(sink.getvalue()))


def sealed_tensors(content: bytes) -> bytes:
    """Of a safetensors file, whose offsets count from the end of its header."""
    end = 8 + int.from_bytes(content[:8], "little")
    tensors = json.loads(content[8:end])
    header = json.dumps({"__metadata__": {KEY: _BLANK} | tensors.pop("__metadata__", {})} | tensors).encode()
    header += b" " * (-len(header) % 8)
    return _filled(b"".join((len(header).to_bytes(8, "little"), header, memoryview(content)[end:])))
