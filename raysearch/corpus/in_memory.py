"""DataFrames, Arrow tables and Hugging Face datasets. Each is kept as a Parquet file, and read as any other is."""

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
        frame = table.reset_index(drop=not any(table.index.names) or bool(set(table.index.names) & set(table.columns)))
        cells = frame.astype(object).where(frame.notna(), None)
        return pa.table([arrow_column(own.tolist()) for _, own in cells.items()], list(map(str, frame.columns)))
    return pa.table(table)


def _is_table(value: Any) -> bool:
    return hasattr(value, "columns") or hasattr(value, "with_format")


def as_file(source: Any) -> Any:
    """A path stays as it is. A mapping, such as a DatasetDict, holds a table for each split, and becomes a folder."""
    if source is None or isinstance(source, str | Path):
        return source
    tables = source if isinstance(source, Mapping) else {type(source).__name__: source}
    if not tables or not all(map(_is_table, tables.values())):
        raise UserError(f"Got a {type(source).__name__}. Give a path, a DataFrame, an Arrow table or a Dataset.")
    files = {f"{name}.parquet": parquet_bytes(_arrow(table)) for name, table in tables.items()}
    digest = hashlib.blake2b(b"".join(name.encode() + own for name, own in files.items()), digest_size=16).hexdigest()
    for name, content in files.items():
        write_atomically(path := cache_root() / TABLES / digest / name, lambda partial: partial.write_bytes(content))  # noqa: B023
    return str(path.parent if isinstance(source, Mapping) else path)


def as_files(source: Any) -> list[Any]:
    return [as_file(own) for own in (source if isinstance(source, list | tuple) else [source])]


def home_of(table: Path, clips: Sequence[str] = ()) -> Path:
    """The folder from which a table's relative paths count. For a link it is its own, unless the clips say not."""
    if is_from_memory(table):
        return Path.cwd()
    homes = dict.fromkeys([table.parent.resolve(), table.resolve().parent])
    return max(homes, key=lambda home: sum(os.path.lexists(home / clip) for clip in clips[:20]))
