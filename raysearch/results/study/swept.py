"""A setting's effect, from a sweep in which all other settings were held."""

from collections.abc import Callable, Mapping

import numpy as np
import scipy

from raysearch.config.space import Settings
from raysearch.config.sweeps import OFF, Sweep
from raysearch.fairness.intervals import LEVEL, Difference
from raysearch.results.front import ModelKind
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.study.effects import FIGURES, Effect, Figure, Level
from raysearch.results.study.outcomes import Outcome, figures_of, is_within_seeds


def swept_effect(
    sweep: Sweep,
    outcomes: Mapping[str, Outcome],
    identity: Callable[[Settings], str],
    split: SplitMetrics,
    model: ModelKind,
) -> Effect | None:
    """Return the sweep's effect, or None if fewer than two of its points have a result.

    `identity` gives the key in `outcomes` of a point's settings, and `split` measures their checkpoints.
    """
    points = [point for point in sweep.points if identity(point.settings) in outcomes]
    if len(points) < 2:
        return None
    baseline, *others = (outcomes[identity(point.settings)] for point in points)
    comparisons = len(FIGURES) * len(others)
    curve = [_level(points[0].value, baseline).model_copy(update={"is_baseline": True})]
    for point, outcome in zip(points[1:], others, strict=True):
        level = _level(point.value, outcome)
        curve.append(_compared(level, outcome, baseline, split, comparisons))
    if all(type(level.value) in (int, float) or level.value == OFF for level in curve):
        curve.sort(key=lambda level: -np.inf if level.value == OFF else level.value)

    held: Settings = {}
    for point in points:
        held |= {key: value for key, value in point.settings.items() if key not in (sweep.key, "model.backbone")}
    seeds = min(len(outcome.by_seed) for outcome in (baseline, *others))
    return Effect(setting=sweep.key, model=model, method="sweep", held=held, curve=curve, seeds=seeds)


def _level(value: object, outcome: Outcome) -> Level:
    runs = {figure: figures_of(outcome.rows, figure) for figure in FIGURES}
    return Level(value=value, score=np.mean(runs["score"]), gap=np.mean(runs["gap"]), runs=runs)


def _compared(level: Level, outcome: Outcome, baseline: Outcome, split: SplitMetrics, comparisons: int) -> Level:
    """Return the level with its changes from the baseline, which is one of so many `comparisons` in its curve.

    A fine-tuned model's change is beyond noise only if it is also beyond the spread of the seeds. With one seed that
    spread is unknown, so no change is.
    """
    changes = _paired_changes(outcome, baseline, split)
    beyond_noise = [figure for figure, change in changes.items() if change.sign_beyond_noise(comparisons)]
    within_seeds: list[Figure] = []
    if min(len(outcome.by_seed), len(baseline.by_seed)) > 1:
        within_seeds = [figure for figure in FIGURES if is_within_seeds(outcome.rows, baseline.rows, figure)]
        beyond_noise = [figure for figure in beyond_noise if figure not in within_seeds]
    elif not outcome.rows[0].is_probe:
        beyond_noise = []
    return level.model_copy(update={"changes": changes, "beyond_noise": beyond_noise, "within_seeds": within_seeds})


def _paired_changes(outcome: Outcome, baseline: Outcome, split: SplitMetrics) -> dict[Figure, Difference]:
    """Return the changes from the baseline, as means over the seeds that both have.

    The intervals' ends are averaged too, and then widened by the luck of the seeds.
    """
    pairs = [
        (split.estimate(row.name), split.estimate(baseline.by_seed[seed].name))
        for seed, row in outcome.by_seed.items()
        if seed in baseline.by_seed
    ]
    changes: dict[Figure, Difference] = {}
    for figure in FIGURES:
        by_seed = (estimate.change_from(other, figure) for estimate, other in pairs)
        differences = [change for change in by_seed if change]
        if differences:
            mean = np.mean([change.difference for change in differences])
            of_clips = np.mean([change.interval for change in differences], axis=0) - mean
            of_seeds = _half_width_from_seeds(figures_of(outcome.rows, figure), figures_of(baseline.rows, figure))
            below, above = np.hypot(of_clips, of_seeds)
            changes[figure] = Difference(difference=mean, interval=[mean - below, mean + above])
    return changes


def _half_width_from_seeds(ours: list[float], theirs: list[float]) -> float:
    """Return half the width of Student's interval for the difference of two means, or 0 without repeats."""
    if min(len(ours), len(theirs)) < 2:
        return 0.0
    error = np.sqrt(np.var(ours, ddof=1) / len(ours) + np.var(theirs, ddof=1) / len(theirs))
    return float(scipy.special.stdtrit(len(ours) + len(theirs) - 2, (1 + LEVEL) / 2) * error)
