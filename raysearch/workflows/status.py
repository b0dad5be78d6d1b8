"""`status`: how far a run has come."""

import time
from pathlib import Path
from typing import Any

from raysearch.progress import OnProgress, OnResult, Say, ignore
from raysearch.results.status import Status, run_status
from raysearch.runs.folder import RunFolder

POLL_SECONDS = 3.0
RESUME_SECONDS = 60.0  # how long a job that was just sent may take to resume a stopped run


def status(
    run: str | Path,
    *,
    follow: bool = False,
    trust_code: bool = False,
    say: Say = ignore,
    on_status: OnResult = ignore,
    on_checkpoint: OnResult = ignore,
    on_progress: OnProgress = ignore,
) -> dict[str, Any]:
    """Show how far a run has come.

    Args:
        run: The run folder, as a path or an address.
        follow: Whether to return only once the run has stopped. It also waits for a job that has yet to make its
            folder, and for up to a minute for a job to resume an unfinished run.
        trust_code: Whether to import the user's own code that a stored run or export names.
        say: Called with each note or warning for the user.
        on_status: With `follow`, called with the status every few seconds.
        on_checkpoint: With `follow`, called with each new checkpoint's record.
        on_progress: With `follow`, called with the run's current task, how much of it is done, and its total.

    Returns:
        The run's `state`, its `trials`, how many are `done` and `failed`, the `seconds_left`, and the `front` so
            far.

    Raises:
        UserError: `run` is no run folder, or cannot be read.
    """
    if not follow:
        return run_status(RunFolder.open(run, trust_code)).as_json()
    folder, current = _wait_for_a_job(run, trust_code, say)
    seen = {checkpoint.name for checkpoint in folder.checkpoints()}
    while current.state == "running":
        if current.activity:
            on_progress(*current.activity)
        on_status(current.as_json())
        time.sleep(POLL_SECONDS)
        current = run_status(folder)
        for checkpoint in folder.checkpoints():
            if checkpoint.name not in seen:
                seen.add(checkpoint.name)
                on_checkpoint(checkpoint.as_json())
    return current.as_json()


def _wait_for_a_job(run: str | Path, trust_code: bool, say: Say) -> tuple[RunFolder, Status]:
    """Return the run and its status, once a job has made it or resumed it, or else none seems to be coming."""
    if not RunFolder(run).exists():
        say(f"{run} is no run folder yet. Waiting for a job to make it, which it does once it has checked the audio.")
    while not RunFolder(run).exists():
        time.sleep(POLL_SECONDS)
    folder = RunFolder.open(run, trust_code)
    current = run_status(folder)
    if current.state in ("running", "finished"):
        return folder, current
    say(f"{run} is {current.state}. Waiting up to {RESUME_SECONDS:.0f} s for a job to resume it.")
    for _ in range(round(RESUME_SECONDS / POLL_SECONDS)):
        time.sleep(POLL_SECONDS)
        folder = RunFolder.open(run, trust_code)
        current = run_status(folder)
        if current.state in ("running", "finished"):
            break
    return folder, current
