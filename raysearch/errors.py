"""The errors that reach a user as a message and not as a traceback."""

import difflib
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Something the user can put right. The message says where, what was found and what to do."""


class TrainingError(Exception):
    """Training could not give a result: the loss diverged, or every trial failed."""


class StorageError(OSError):
    """A store is away, refuses, or is no longer this process' to write. No trial is at fault."""


class ServiceError(OSError):
    """A served model could not be reached, or kept failing. What it had answered is kept."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, or lists them all."""
    options = sorted(choices)
    close = difflib.get_close_matches(word, options, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {some(options, 20)}."


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
