"""The errors that reach a user as a message and not as a traceback."""

import difflib
import errno
import os
from collections.abc import Iterable, Sequence

_CLOSE_ENOUGH = 0.7  # the likeness, from 0 to 1, from which a choice is suggested


class UserError(Exception):
    """Something the user can put right. The message says where, what was found and what to do."""


class ModelUnavailable(UserError):
    """This machine cannot fetch or read a model, or has other weights under its name. No setting is at fault."""


class TrainingError(Exception):
    """Training could not give a result: the loss diverged, or every trial failed."""


class StorageError(OSError):
    """A store cannot be reached, refuses a request, or was taken over by another process. No trial is at fault."""


class DiskFull(StorageError):
    """A disk or a quota has no space for `filename`. `errno` tells which of the two."""

    @classmethod
    def at(cls, place: str | os.PathLike[str], cause: BaseException) -> "DiskFull":
        """Return the error for the file or folder `place`, from the system's error `cause`."""
        number = errno.EDQUOT if getattr(cause, "errno", None) == errno.EDQUOT else errno.ENOSPC
        return cls(number, os.strerror(number), os.fspath(place))

    def __str__(self) -> str:
        return (
            f"{self.filename} could not be written, because its disk is full ({self.strerror}). "
            "What was stored before is kept. Make room, and run the same command again."
        )


def is_disk_full(error: BaseException) -> bool:
    """Return whether the error reports a full disk or quota."""
    numbers = (errno.ENOSPC, errno.EDQUOT)
    if getattr(error, "errno", None) in numbers:
        return True
    # Libraries that are written in Rust give the system's error only in their message.
    return any(f"(os error {number})" in str(error) for number in numbers)


class ServiceError(OSError):
    """A served model could not be reached, or kept failing. What it had answered is kept."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to a mistyped word, or lists the choices if none is close.

    Dotted keys are compared by their last parts, so that a shared section does not make two keys alike.
    """
    options = sorted(choices)
    section, _, name = word.rpartition(".")

    def likeness(option: str) -> float:
        option_name = option.rpartition(".")[2] if section else option
        option_parts = option_name.split("_")
        initials = "".join(part[:1] for part in option_parts)
        ratio = difflib.SequenceMatcher(None, name, option_name).ratio()
        is_abbreviation = name == initials or name in option_parts or option_name in name.split("_")
        if len(name) > 1 and is_abbreviation:
            return max(ratio, _CLOSE_ENOUGH)
        return ratio

    in_section = [option for option in options if section and option.startswith(f"{section}.")]
    best = max(options, key=lambda option: (likeness(option), option in in_section), default=None)
    if best is not None and likeness(best) >= _CLOSE_ENOUGH:
        return f"Did you mean {best!r}?"
    return f"Choose from: {some(in_section or options, 20)}."


def some(items: Sequence[object], limit: int = 5) -> str:
    """Return the first few items as text, and say how many more there are."""
    shown = ", ".join(str(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit} more"
