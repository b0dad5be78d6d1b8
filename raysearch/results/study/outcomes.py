"""The result of each setting that a run has tried, with one checkpoint for each seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from raysearch.config.settings import SEED, without_seed
from raysearch.config.space import Settings
from raysearch.results.front import Front, Point, after_objective_acts, best_score
from raysearch.results.study.effects import Figure
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import NormalEnd


@dataclass(frozen=True)
class Outcome:
    settings: Settings
    by_seed: dict[int, Point]

    @property
    def rows(self) -> list[Point]:
        return list(self.by_seed.values())


def result_of(checkpoints: list[Point]) -> Point:
    """Return a trial's result: its best score among the checkpoints that its own objective has shaped."""
    best = best_score(after_objective_acts(checkpoints) or checkpoints)
    assert best
    return best


def finished_trials(run: RunFolder, front: Front) -> dict[int, list[Point]]:
    """Return the checkpoints of the trials that ended normally. One that was stopped early is no result."""
    finished = {number for number, end in run.trial_ends().items() if end.reason in get_args(NormalEnd)}
    return {number: rows for number, rows in front.by_trial().items() if number in finished}


def trial_outcomes(run: RunFolder, front: Front) -> dict[str, Outcome]:
    """Return the outcome of each fine-tuned setting, by its identity in the run's plan."""
    outcomes: dict[str, Outcome] = {}
    for checkpoints in finished_trials(run, front).values():
        result = result_of(checkpoints)
        settings = without_seed(result.settings)
        outcome = outcomes.setdefault(run.plan.identity(settings), Outcome(settings, {}))
        outcome.by_seed[result.settings.get(SEED, run.info.spec.train.seed)] = result
    return outcomes


def probe_outcomes(run: RunFolder, front: Front) -> dict[str, Outcome]:
    """Return the outcome of each probe, by its identity in the run's plan of probes. Probes have no seed."""
    return {run.probe_plan.identity(row.settings): Outcome(row.settings, {0: row}) for row in front.rows}


def figures_of(rows: Sequence[Point], figure: Figure) -> list[float]:
    return [getattr(row, figure) for row in rows]


def is_within_seeds(rows: Sequence[Point], other_rows: Sequence[Point], figure: Figure) -> bool:
    """Return whether two settings' figures overlap, each from its lowest seed to its highest."""
    ours = figures_of(rows, figure)
    theirs = figures_of(other_rows, figure)
    return min(ours) <= max(theirs) and min(theirs) <= max(ours)
