"""Pauses Python's cycle collector, which would walk all objects again and again while many lasting ones are made."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused(freeze: bool = False) -> Iterator[None]:
    """Pause the collector within the block.

    With `freeze`, the objects that exist at the end are never walked again. That suits imports, but only in a process
    that raysearch itself started.
    """
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if freeze:
            gc.freeze()
        if was_on:
            gc.enable()
