"""The errors that reach a user as a message and not as a traceback."""

import difflib
import errno
import os
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Something the user can put right. The message says where, what was found and what to do."""


class ModelUnavailable(UserError):
    """This machine cannot fetch or read a model, or has other weights under its name. No setting is at fault."""


class TrainingError(Exception):
    """Training could not give a result: the loss diverged, or every trial failed."""


class StorageError(OSError):
    """A store is away, refuses, or is no longer this process' to write. No trial is at fault."""


class DiskFull(StorageError):
    """A disk or a quota has no room for `filename`. `errno` tells which."""

    @classmethod
    def at(cls, place: str | os.PathLike[str], cause: BaseException) -> "DiskFull":
        number = errno.EDQUOT if getattr(cause, "errno", None) == errno.EDQUOT else errno.ENOSPC
        return cls(number, os.strerror(number), os.fspath(place))

    def __str__(self) -> str:
        return (
            f"{self.filename} could not be written, because its disk is full ({self.strerror}). "
            "What was stored before is kept. Make room, and run the same command again."
        )


def is_disk_full(error: BaseException) -> bool:
    """Libraries that are written in Rust give the system's error only in their message."""
    numbers = (errno.ENOSPC, errno.EDQUOT)
    return getattr(error, "errno", None) in numbers or any(f"(os error {number})" in str(error) for number in numbers)


class ServiceError(OSError):
    """A served model could not be reached, or kept failing. What it had answered is kept."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, or lists them. Of dotted keys, a shared section is no likeness."""
    options, (section, _, name) = sorted(choices), word.rpartition(".")

    def likeness(option: str) -> float:
        own = option.rpartition(".")[2] if section else option
        initials = "".join(part[:1] for part in own.split("_"))
        is_short_for = len(name) > 1 and (name == initials or name in own.split("_") or own in name.split("_"))
        return max(difflib.SequenceMatcher(None, name, own).ratio(), 0.7 * is_short_for)

    beside = [option for option in options if section and option.startswith(f"{section}.")]
    best = max(options, key=lambda option: (likeness(option), option in beside), default=None)
    if best is not None and likeness(best) >= 0.7:
        return f"Did you mean {best!r}?"
    return f"Choose from: {some(beside or options, 20)}."


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
