"""`status`: how far a run has come."""

import time
from pathlib import Path
from typing import Any

from raysearch.progress import OnResult, Say, ignore
from raysearch.results.status import run_status
from raysearch.runs.folder import RunFolder

POLL_SECONDS = 3.0


def status(
    run: str | Path,
    *,
    follow: bool = False,
    trust_code: bool = False,
    say: Say = ignore,
    on_status: OnResult = ignore,
    on_checkpoint: OnResult = ignore,
) -> dict[str, Any]:
    """With `follow`, it returns once the run has stopped, and waits for a job that has yet to make its folder."""
    while follow and not RunFolder(run).exists():
        say(f"{run} is no run folder yet. Waiting for a job to make it.")
        time.sleep(2 * POLL_SECONDS)
    folder = RunFolder.open(run, trust_code)
    found = run_status(folder)
    seen = {checkpoint.name for checkpoint in folder.checkpoints()}
    while follow and found.state == "running":
        on_status(found.as_json())
        time.sleep(POLL_SECONDS)
        found = run_status(folder)
        for checkpoint in folder.checkpoints():
            if checkpoint.name not in seen:
                seen.add(checkpoint.name)
                on_checkpoint(checkpoint.as_json())
    return found.as_json()
