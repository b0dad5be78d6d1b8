"""Verifies the checksums that earlier releases wrote into JSON, Parquet and safetensors files.

Such a file holds the text `crc32 1a2b3c4d of 000000001234 bytes`: the CRC-32 of all of its other bytes, and its length.
Damage keeps the length or makes the file unreadable. So a readable file of another length was rewritten on purpose, and
is accepted like a file without a checksum.
"""

import re
import zlib

PREFIX = "crc32 "
_CHECKSUM = re.compile(rb"crc32 ([0-9a-f]{8}) of (\d{12}) bytes")


def is_damaged(file: bytes) -> bool:
    """Return whether the file has a checksum of an earlier release, and does not match it."""
    # A user's own text could look like a checksum. The real one is the last in Parquet, and otherwise the first.
    prefix = PREFIX.encode()
    start = file.rfind(prefix) if file.startswith(b"PAR1") else file.find(prefix, 0, 64)
    match = _CHECKSUM.match(file, start) if start >= 0 else None
    if match is None or int(match[2]) != len(file):
        return False
    view = memoryview(file)
    crc = zlib.crc32(view[: match.start()])
    crc = zlib.crc32(view[match.end() :], crc)
    return crc != int(match[1], 16)


def is_bare_crc_of(listed: object, checksum: str) -> bool:
    """Return whether `listed` is that checksum as earlier releases listed it beside a file: a number, with no size."""
    crc = checksum.partition("/")[0]
    return listed == int(crc, 16)
