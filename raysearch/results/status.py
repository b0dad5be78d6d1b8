"""How far a run has come, from its files alone."""

from typing import get_args

from raysearch.progress import Activity
from raysearch.results.front import Front, FrontSummary, stage_of
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import current_activity, is_live
from raysearch.runs.records import EarlyStop, TrialEnd
from raysearch.schema import Record


class Ending(Record):
    trial: int
    reason: str
    cause: str | None


class Status(FrontSummary):
    run: str
    state: str
    trials: int
    done: int
    probes: int  # that have been fitted
    unfinished: list[int]
    failed: list[Ending]
    earlier_failures: list[Ending]  # of trials that a resume has tried again
    stopped: list[Ending]
    epochs: dict[str, float]
    fine_tuned: FrontSummary | None  # the second stage, on dev, where this is the probes' front
    seconds_left: float | None
    activity: Activity | None  # while it runs: its current task, how much of that is done, and the total


def is_out_of_time(run: RunFolder) -> bool:
    hours = run.info.spec.search.max_hours
    return bool(hours and run.seconds_spent() >= 3600 * hours)


def _epochs(front: Front, planned: dict[int, int], ends: dict[int, TrialEnd]) -> dict[str, float]:
    """Count the epochs that were trained, that were shared from another trial, and that early stopping saved."""
    counts = {"trained": 0.0, "shared": 0.0, "stopped": 0.0}
    for number, rows in front.by_trial().items():
        for before, row in zip([0, *(row.epoch for row in rows)], rows, strict=False):
            counts["shared" if row.shared_from else "trained"] += row.epoch - before
        if number in ends and ends[number].reason in get_args(EarlyStop):
            counts["stopped"] += planned[number] - rows[-1].epoch
    return counts


def run_status(run: RunFolder) -> Status:
    """Return the run's state, its trials' endings, its front so far, and an estimate of the time that is left."""
    spec = run.info.spec
    front = Front.of_trials(run)
    ends = run.trial_ends()
    trials = run.trials()
    budget = max(run.plan.budget, len(trials))
    unfinished = [trial for trial in trials if trial.number not in ends]
    live = is_live(run.store)
    planned = {trial.number: trial.settings.get("train.epochs", spec.train.epochs) for trial in trials}
    epochs = _epochs(front, planned, ends)

    seconds_left = None
    if live and front.by_trial() and unfinished:
        reached = {number: rows[-1].epoch for number, rows in front.by_trial().items()}
        seconds_per_epoch = sum(row.seconds for row in front.rows if not row.is_probe) / sum(epochs.values())
        unstarted_epochs = (budget - len(trials)) * spec.train.epochs
        unfinished_epochs = sum(planned[trial.number] - reached.get(trial.number, 0) for trial in unfinished)
        slots = len(unfinished)
        if budget > len(trials):
            # Between two trials a slot is idle for a moment, so count those that ran when the last one started.
            slots += sum(end.ended > trials[-1].started for end in ends.values())
        seconds_left = seconds_per_epoch * (unstarted_epochs + unfinished_epochs) / slots
        if spec.search.max_hours:
            seconds_left = min(seconds_left, max(3600 * spec.search.max_hours - run.seconds_spent(), 0))

    out_of_time = is_out_of_time(run)
    if live:
        state = "running"
    elif len(ends) >= budget and not run.lacks_probes():
        state = "finished"
    elif out_of_time:
        state = "out of time"
    else:
        state = "interrupted"

    endings = [Ending(trial=number, reason=end.reason, cause=end.cause) for number, end in ends.items()]
    return Status(
        run=run.location,
        state=state,
        trials=budget,
        done=len(ends),
        probes=len(run.probes.records()),
        unfinished=[trial.number for trial in unfinished],
        failed=[ending for ending in endings if ending.cause],
        earlier_failures=[
            Ending(trial=number, reason=end.reason, cause=end.cause) for number, end in run.earlier_failures()
        ],
        stopped=[ending for ending in endings if ending.reason in get_args(EarlyStop)],
        epochs=epochs,
        fine_tuned=front.summary() if stage_of(run) == "probes" and front.by_trial() else None,
        seconds_left=seconds_left,
        activity=current_activity(run.store) if live else None,
        **dict(Front.of_run(run).summary()),
    )
