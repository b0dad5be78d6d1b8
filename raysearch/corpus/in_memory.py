"""Tables given in memory: DataFrames, Arrow tables and Hugging Face datasets.

Each is written to the cache as a Parquet file, and then read like any other manifest.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from raysearch.atomic_files import write_atomically
from raysearch.corpus.kept_tables import TABLES, is_from_memory
from raysearch.corpus.tables.writing import arrow_column, parquet_bytes
from raysearch.errors import UserError
from raysearch.features.cache import cache_root


def _arrow(table: Any) -> pa.Table:
    if hasattr(table, "features"):  # a Dataset, whose metadata names its labels
        return table.with_format("arrow")[:].replace_schema_metadata(table.features.arrow_schema.metadata)
    if hasattr(table, "iloc"):  # pandas, whose columns may hold any object
        # A named index becomes a column, unless a column already has its name.
        index_is_a_column = bool(set(table.index.names) & set(table.columns))
        frame = table.reset_index(drop=not any(table.index.names) or index_is_a_column)
        cells = frame.astype(object).where(frame.notna(), None)
        columns = [arrow_column(series.tolist()) for _, series in cells.items()]
        return pa.table(columns, list(map(str, frame.columns)))
    return pa.table(table)


def _is_table(value: Any) -> bool:
    return hasattr(value, "columns") or hasattr(value, "with_format")


def as_file(source: Any) -> Any:
    """Write a table to the cache, and return its path. A path or None is returned as it is.

    A mapping, such as a DatasetDict, holds a table for each split and becomes a folder. Anything else that is not a
    table raises `UserError`.
    """
    if source is None or isinstance(source, str | Path):
        return source
    tables = source if isinstance(source, Mapping) else {type(source).__name__: source}
    if not tables or not all(map(_is_table, tables.values())):
        raise UserError(f"Got a {type(source).__name__}. Give a path, a DataFrame, an Arrow table or a Dataset.")
    files = {f"{name}.parquet": parquet_bytes(_arrow(table)) for name, table in tables.items()}
    everything = b"".join(name.encode() + content for name, content in files.items())
    digest = hashlib.blake2b(everything, digest_size=16).hexdigest()
    for name, content in files.items():
        path = cache_root() / TABLES / digest / name
        write_atomically(path, lambda partial: partial.write_bytes(content))  # noqa: B023
    return str(path.parent if isinstance(source, Mapping) else path)


def as_files(source: Any) -> list[Any]:
    """Apply `as_file` to one source, or to each of a list of them."""
    sources = source if isinstance(source, list | tuple) else [source]
    return [as_file(item) for item in sources]


def home_of(table: Path, clips: Sequence[str] = ()) -> Path:
    """Return the folder that a table's paths are relative to.

    If the table is a symbolic link, that is the link's folder, unless more of the first `clips` lie beside its target.
    """
    if is_from_memory(table):
        return Path.cwd()
    homes = dict.fromkeys([table.parent.resolve(), table.resolve().parent])
    return max(homes, key=lambda home: sum(os.path.lexists(home / clip) for clip in clips[:20]))
