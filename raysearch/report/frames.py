"""Rows as a DataFrame."""

import importlib.util
from collections.abc import Sequence
from typing import Any

from raysearch.errors import UserError


def frame_of(rows: Sequence[dict[str, Any]]) -> Any:
    """Inner keys become columns such as `intervals.gap`."""
    if importlib.util.find_spec("pandas") is None:
        raise UserError("A DataFrame needs pandas. Install it.")
    pandas = importlib.import_module("pandas")
    return pandas.json_normalize([{"checkpoint": row["checkpoint"]} | row for row in rows], max_level=1)
