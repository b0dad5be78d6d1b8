"""The acoustic fingerprints that earlier commands computed, so that another run on a corpus need not decode it again.

A cache that cannot be read or written is not an error.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.atomic_files import write_atomically
from raysearch.features.cache import cache_root

FORMAT = 1  # it must change whenever `fingerprint_of` does


def _path() -> Path:
    return cache_root() / f"fingerprints-{FORMAT}.parquet"


def read_fingerprint_cache() -> dict[str, bytes]:
    """Return the fingerprints by the digest of their clip's samples."""
    try:
        columns = pq.ParquetFile(_path(), page_checksum_verification=True).read().to_pydict()
        return dict(zip(columns["digest"], columns["fingerprint"], strict=True))
    except (OSError, ValueError, KeyError):
        return {}


def write_fingerprint_cache(fingerprints: Mapping[str, bytes]) -> None:
    """Replace the cache with these fingerprints."""
    table = pa.table({"digest": list(fingerprints), "fingerprint": list(fingerprints.values())})
    with contextlib.suppress(OSError):
        write_atomically(_path(), lambda partial: pq.write_table(table, partial, write_page_checksum=True))
