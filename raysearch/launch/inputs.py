"""What a Python caller may give in place of a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides, load_spec
from raysearch.config.spec import Spec
from raysearch.corpus.in_memory import as_files

SpecSource = str | Path | Mapping[str, Any]  # a file, a shipped spec's name, or a dictionary
TableSource = Any  # a path, a DataFrame, an Arrow table or a Dataset


def _with_files(tree: Any, key: str = "") -> Any:
    if key == ".data.manifest":
        return tree if tree is None else as_files(tree)
    if isinstance(tree, Mapping) and key in ("", ".data"):
        return {name: _with_files(value, f"{key}.{name}") for name, value in tree.items()}
    return tree


def spec_from(source: SpecSource, overrides: Overrides) -> Spec:
    return load_spec(_with_files(source), _with_files(overrides))
