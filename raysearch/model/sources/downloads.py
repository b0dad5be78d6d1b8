"""Shows that a download from the hub is going on, whichever library or process of this machine makes it."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import huggingface_hub as hub


def _was_written_since(moment: float) -> bool:
    """Whether a download has been written to. The hub's client keeps it as `*.incomplete` until it is whole."""
    with contextlib.suppress(FileNotFoundError):  # the file became whole during the search
        return any(path.stat().st_mtime >= moment for path in Path(hub.constants.HF_HUB_CACHE).rglob("*.incomplete"))
    return True


@contextlib.contextmanager
def watching_downloads(on_growth: Callable[[], None], seconds: float) -> Iterator[None]:
    """Look every `seconds`, from another thread, and call `on_growth` if a download has grown. A stalled one has not.

    The files are watched because the client's progress bars are not enough: a process that waits for another's
    download of the same file has none.
    """
    is_done = threading.Event()

    def watch() -> None:
        last_look = time.time()
        while not is_done.wait(seconds):
            now = time.time()
            if _was_written_since(last_look):
                on_growth()
            last_look = now

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_done.set()
