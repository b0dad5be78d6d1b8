"""The forms in which a Python caller may give a spec or a table, and loading a spec from any of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raysearch.config.loading import Overrides, load_spec
from raysearch.config.spec import Spec
from raysearch.corpus.in_memory import as_files

SpecSource = str | Path | Mapping[str, Any]  # a file, a shipped spec's name, or a dictionary
TableSource = Any  # a path, a DataFrame, an Arrow table or a Dataset


def _with_files(tree: Any, key: str = "") -> Any:
    """Return the settings with a manifest that is held in memory replaced by files. `key` is the path to `tree`."""
    if key == ".data.manifest":
        return tree if tree is None else as_files(tree)
    if isinstance(tree, Mapping) and key in ("", ".data"):
        return {name: _with_files(value, f"{key}.{name}") for name, value in tree.items()}
    return tree


def spec_from(source: SpecSource, overrides: Overrides) -> Spec:
    """Load a spec and apply the overrides. In either, `data.manifest` may be a table in memory."""
    return load_spec(_with_files(source), _with_files(overrides))
