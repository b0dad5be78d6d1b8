"""Send what Ray and DeepSpeed print to a file."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def output_to(path: Path) -> Iterator[None]:
    """By file descriptor, since much of it comes from C++ and from child processes."""

    def point(targets: list[int]) -> None:
        for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__)):  # a command redirects the first
            with contextlib.suppress(OSError):  # the log's disk may be full
                stream.flush()
        for descriptor, target in zip((1, 2), targets, strict=True):
            os.dup2(target, descriptor)

    originals = [os.dup(1), os.dup(2)]
    with path.open("ab") as log:
        point([log.fileno()] * 2)
        try:
            yield
        finally:
            point(originals)
            for descriptor in originals:
                os.close(descriptor)
