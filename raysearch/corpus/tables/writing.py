"""Tables out, in the format that a file's suffix names."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.errors import UserError
from raysearch.text import csv_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


def arrow_column(values: Any) -> pa.Array:
    """Values of several types, or of one that Arrow lacks, become text."""
    try:
        return pa.array(values, from_pandas=True)
    except pa.ArrowException:
        return pa.array([None if value is None else str(value) for value in values])


def parquet_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())


def table_format(path: Path) -> str:
    if path.is_dir() or path.suffix.lower() not in SUFFIXES:
        raise UserError(f"{path} must be a file whose name ends in one of {', '.join(SUFFIXES)}.")
    return path.suffix.lower()


def table_bytes(columns: Mapping[str, Sequence[Any]], path: Path) -> bytes:
    suffix, rows = table_format(path), zip(*columns.values(), strict=True)
    if suffix == ".parquet":
        return parquet_bytes(pa.table(dict(columns)))
    if suffix == ".jsonl":
        return "".join(
            json.dumps(dict(zip(columns, row, strict=True)), ensure_ascii=False) + "\n" for row in rows
        ).encode()
    return csv_text([columns, *rows], "\t" if suffix == ".tsv" else ",").encode()
