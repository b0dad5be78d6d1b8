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
    """Show how far a run has come.

    Args:
        run: The run folder, as a path or an address.
        follow: Whether to return only once the run has stopped. It also waits for a job that has yet to make its
            folder.
        trust_code: Whether to import the user's own code that a stored run or export names.
        say: Called with each note or warning for the user.
        on_status: With `follow`, called with the status every few seconds.
        on_checkpoint: With `follow`, called with each new checkpoint's record.

    Returns:
        The run's `state`, its `trials`, how many are `done` and `failed`, the `seconds_left`, and the `front` so
            far.

    Raises:
        UserError: `run` is no run folder, or cannot be read.
    """
    while follow and not RunFolder(run).exists():
        say(f"{run} is no run folder yet. Waiting for a job to make it.")
        time.sleep(2 * POLL_SECONDS)
    folder = RunFolder.open(run, trust_code)
    current = run_status(folder)
    seen = {checkpoint.name for checkpoint in folder.checkpoints()}
    while follow and current.state == "running":
        on_status(current.as_json())
        time.sleep(POLL_SECONDS)
        current = run_status(folder)
        for checkpoint in folder.checkpoints():
            if checkpoint.name not in seen:
                seen.add(checkpoint.name)
                on_checkpoint(checkpoint.as_json())
    return current.as_json()
