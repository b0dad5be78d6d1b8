"""What a spec of version 1 may say, though it is no setting any more. Specs in runs and exports pass here too."""

from collections.abc import Mapping
from typing import Any

RETIRED_KEYS = ("search.warm_start",)  # it had no effect


def current_spec(tree: Any) -> Any:
    """Return a spec's sections as today's release would have written them."""
    if not isinstance(tree, Mapping):
        return tree
    tree = dict(tree)
    search = tree.get("search")
    if isinstance(search, Mapping):
        tree["search"] = {key: value for key, value in search.items() if f"search.{key}" not in RETIRED_KEYS}
        if search.get("early_stopping", False) is None:  # it meant that sampled trials were stopped
            tree["search"]["early_stopping"] = False
    data = tree.get("data")
    if isinstance(data, Mapping) and str(data.get("long_clips")).strip().lower() == "truncate":
        tree["data"] = {**data, "long_clips": "split"}
    return tree
