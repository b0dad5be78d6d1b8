"""How long work tells its caller what it is doing."""

from collections.abc import Callable
from typing import Any

Say = Callable[[str], None]
OnProgress = Callable[[str, int, int], None]  # what is being done, how many are done, of how many
Activity = tuple[str, int, int]  # the same three, as one value
OnResult = Callable[[dict[str, Any]], None]  # a status or a checkpoint, as `--json` would print it


def ignore(*_: object) -> None:
    """Do nothing. This is the callback for callers that show no progress."""
