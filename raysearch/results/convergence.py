"""When a search's front stopped growing."""

from dataclasses import dataclass

import numpy as np

from raysearch.fairness import pareto
from raysearch.results.front import Front, points_of

SETTLED = 0.99  # the share of its final hypervolume at which a front counts as settled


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
