"""How a search went: which settings mattered, which never acted, and when the front stopped growing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import rankdata

from raysearch import user_code
from raysearch.config.space import is_used
from raysearch.config.spec import Spec
from raysearch.fairness import pareto
from raysearch.results.front import Front, Point, points_of

MIN_TRIALS = 5
SETTLED = 0.99  # the share of its final hypervolume at which a front counts as settled
_SHUFFLES = 499


@dataclass(frozen=True)
class Effect:
    share: float  # of the variation in the figure's rank that goes with the setting
    p_value: float
    direction: str


@dataclass(frozen=True)
class Influence:
    key: str
    trials: int
    score: Effect | None
    gap: Effect | None


def _effect(values: list[Any], figures: np.ndarray) -> Effect | None:
    """Return a setting's effect on a figure: a rank correlation for a number, or mean ranks for a choice."""
    if len(values) < MIN_TRIALS or len(set(values)) < 2 or np.ptp(figures) == 0:
        return None
    ranks = rankdata(figures) - (len(figures) + 1) / 2
    if all(type(value) in (int, float) for value in values):
        design = (rankdata(values) - (len(values) + 1) / 2)[:, None]
        direction = "rises with it" if design[:, 0] @ ranks > 0 else "falls with it"
    else:
        choices = list(dict.fromkeys(values))
        design = np.array([[value == choice for choice in choices] for value in values], dtype=float)
        direction = f"highest with {choices[int((ranks @ design / design.sum(axis=0)).argmax())]}"
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)
    unit_design = design / np.linalg.norm(design, axis=0)
    # The first share is the observed one, and the others are those of the shuffled ranks.
    shares = np.square(np.vstack([ranks, shuffled]) @ unit_design).sum(axis=1) / (ranks @ ranks)
    return Effect(float(shares[0]), float(np.mean(shares >= shares[0] - 1e-12)), direction)


def _largest_share(influence: Influence) -> float:
    return max((effect.share for effect in (influence.score, influence.gap) if effect), default=-1)


def setting_effects(front: Front, spec: Spec) -> list[Influence]:
    """Return the influence of each searched key over the trials that used it, the largest first.

    Each trial is represented by the checkpoint that the sampler was told of.
    """
    base = spec.values()
    trials = [(base | row.settings, row) for row in front.trial_points().values()]
    influences = []
    for key in spec.space:
        used = [(settings[key], row) for settings, row in trials if is_used(key, settings)]
        values = [value for value, _ in used]
        scores, gaps = points_of([row for _, row in used]).T
        influences.append(Influence(key, len(used), _effect(values, scores), _effect(values, gaps)))
    return sorted(influences, key=lambda influence: -_largest_share(influence))


def _branch(rows: list[Point]) -> list[Point]:
    return [row for row in rows if not row.in_trunk]


def objective_notes(front: Front, spec: Spec) -> list[str]:
    """Return each objective's notes on its trials, such as that a setting never acted."""
    known = (rows for rows in front.by_trial().values() if user_code.is_usable(rows[0].mode))
    trials = [(spec.with_settings(rows[0].settings).new_objective(), _branch(rows)) for rows in known]
    kinds = dict.fromkeys(type(objective) for objective, _ in trials)
    return [note for kind in kinds for note in kind.notes([trial for trial in trials if type(trial[0]) is kind])]


@dataclass(frozen=True)
class Convergence:
    """How the front's hypervolume grew with each checkpoint, and when it settled."""

    minutes: list[float]  # of training, since the clock also runs while a search is stopped
    volumes: list[float]
    checkpoint: str  # with which the hypervolume settled
    settled_minutes: float
    later_trials: int  # that began to report after it

    @classmethod
    def of(cls, front: Front) -> "Convergence":
        rows = sorted(front.rows, key=lambda row: row.recorded)
        points = points_of(rows)
        points[points[:, 0] < front.min_wf1] = np.nan
        minutes = np.cumsum([row.seconds / 60 for row in rows]).tolist()
        volumes = [pareto.hypervolume(points[: n + 1], front.guessing, front.reference_gap) for n in range(len(rows))]
        settled = next(n for n, volume in enumerate(volumes) if volume >= SETTLED * volumes[-1])
        later = {row.trial for row in rows} - {row.trial for row in rows[: settled + 1]}
        return cls(minutes, volumes, rows[settled].name, minutes[settled], len(later))
