"""How far a run has come, from its files alone."""

from typing import Any

from raysearch.analysis.front import Front
from raysearch.runs.folder import RunFolder
from raysearch.runs.lease import is_live


def run_status(run: RunFolder) -> dict[str, Any]:
    spec, front, ends, trials = run.info.spec, Front.of_run(run), run.trial_ends(), run.trials()
    budget = max(run.info.trial_budget(), len(trials))
    unfinished = [trial for trial in trials if trial.number not in ends]
    live = is_live(run.store)
    seconds_left = None
    if live and front.rows and unfinished:
        reached = {number: rows[-1]["epoch"] for number, rows in front.by_trial().items()}
        per_epoch = sum(row["seconds"] for row in front.rows) / sum(reached.values())
        epochs = (budget - len(trials)) * spec.train.epochs + sum(
            trial.settings.get("train.epochs", spec.train.epochs) - reached.get(trial.number, 0) for trial in unfinished
        )
        # Between two trials a slot is idle for a moment, so count those that ran when the last one started.
        slots = len(unfinished) + sum(end.ended > trials[-1].started for end in ends.values()) * (budget > len(trials))
        seconds_left = per_epoch * epochs / slots  # patience can only shorten it
    return {
        "run": run.location,
        "state": "running" if live else "finished" if len(ends) >= budget else "interrupted",
        "trials": budget,
        "done": len(ends),
        "unfinished": [trial.number for trial in unfinished],
        "failed": [
            {"trial": number, "reason": end.reason, "cause": end.cause} for number, end in ends.items() if end.cause
        ],
        "seconds_left": seconds_left,
    } | front.summary()
