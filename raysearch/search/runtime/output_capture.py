"""Send what Ray and DeepSpeed print to a file."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def output_to(path: Path) -> Iterator[None]:
    """Append stdout and stderr to `path`. It redirects file descriptors, since C++ and child processes print too."""

    def redirect(targets: list[int]) -> None:
        for stream in filter(None, (sys.stdout, sys.stderr, sys.__stdout__)):  # a command redirects the first
            with contextlib.suppress(OSError):  # the log's disk may be full
                stream.flush()
        for descriptor, target in zip((1, 2), targets, strict=True):
            os.dup2(target, descriptor)

    originals = [os.dup(1), os.dup(2)]
    with path.open("ab") as log:
        redirect([log.fileno()] * 2)
        try:
            yield
        finally:
            redirect(originals)
            for descriptor in originals:
                os.close(descriptor)
