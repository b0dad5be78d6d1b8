"""Python's cycle collector walks all objects made so far, again and again, while many lasting ones are made."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused(freeze: bool = False) -> Iterator[None]:
    """With `freeze`, what exists at the end is never walked again. That suits imports, in a process of our own."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if was_on:
            gc.enable()
