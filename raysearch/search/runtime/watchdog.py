"""Ending the processes of a local Ray. Its agents outlive a killed driver, and a busy worker outlives the cluster.

They are known by a mark in their environment, which stays when their parent has gone. As a script, this module waits
until its input is closed, which the driver's death does, and then cleans up in the driver's place.
"""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

import psutil

_MARK = "RAYSEARCH_LOCAL_CLUSTER"
_SWEEPS = 3  # a process may start another while it is being ended


def marking(mark: str) -> dict[str, str]:
    """Return the environment variables that mark a process.

    Without SPT_NOENV, a process that renames itself, as Ray's agents do, writes over its environment.
    """
    return {_MARK: mark, "SPT_NOENV": "1"}


def end(mark: str) -> None:
    """Kill every process that has this mark."""
    for _ in range(_SWEEPS):
        marked = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):  # it has ended, or is another user's
                if process.environ().get(_MARK) == mark:
                    process.kill()
                    marked.append(process)
        psutil.wait_procs(marked, timeout=3)


def main(mark: str, prefix: str) -> None:
    sys.stdin.read()
    end(mark)
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
