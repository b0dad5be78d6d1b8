"""A process that cleans up after a local search whose driver is killed. Ray's agents would live on.

It runs as a script, notes the processes that the driver starts, and ends them once its input is closed.
"""

import contextlib
import select
import shutil
import sys
import tempfile
from pathlib import Path

import psutil


def end(processes: set[psutil.Process]) -> None:
    """Ray leaves its workers to notice that the cluster has gone, which one busy in torch does not."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # also raised if its id is another process' by now
            process.kill()
    psutil.wait_procs(list(processes), timeout=3)


def main(driver_id: int, prefix: str) -> None:
    driver, me = psutil.Process(driver_id), psutil.Process()
    others, started = {me, *driver.children(recursive=True)}, set[psutil.Process]()
    print(flush=True)
    while not select.select([sys.stdin], [], [], 1)[0]:
        with contextlib.suppress(psutil.NoSuchProcess):
            started |= set(driver.children(recursive=True)) - others
    end(started)
    for folder in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
