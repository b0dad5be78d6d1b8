"""Where a trial stands. But for group DRO's shares, it follows from the trial's settings and its records."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from raysearch.config.spec import Spec
from raysearch.fairness import objective as maths
from raysearch.fairness import pareto
from raysearch.runs.records import Checkpoint, Stop


@dataclass
class Position:
    """The step fixes the data position, since batches follow from the seed."""

    step: int = 0
    lambda_: float = 0.0
    dro_log_shares: list[list[float]] | None = None
    points: list[tuple[float, float]] = field(default_factory=list)  # (W-F1, gap) of each evaluation
    stale: int = 0  # evaluations since the trial last added to its own front
    losses: list[float] = field(default_factory=list)  # of each step since the last evaluation

    @classmethod
    def after(cls, spec: Spec, checkpoints: Iterable[Checkpoint] = ()) -> "Position":
        position = cls(lambda_=spec.objective.lambda_ if spec.objective.mode == "fixed" else 0.0)
        for checkpoint in checkpoints:
            position.take(spec, checkpoint)
        return position

    def take(self, spec: Spec, checkpoint: Checkpoint) -> None:
        """An evaluation moves lambda, and counts towards patience."""
        objective = spec.objective
        if objective.mode == "adaptive":
            avg_gap = None if checkpoint.avg_gap is None else checkpoint.avg_gap / 100
            gap = checkpoint.loss_gap if objective.dev_gap == "loss" else avg_gap
            self.lambda_ = maths.next_lambda(
                self.lambda_, gap, objective.epsilon, objective.step_size, objective.lambda_max
            )
        point = (checkpoint.wf1, checkpoint.gap or 0.0)  # with no gap to measure, W-F1 alone decides
        self.stale = 0 if pareto.improves(self.points, point) else self.stale + 1
        self.points.append(point)
        self.step, self.losses = checkpoint.step, []

    def stop(self, spec: Spec, total_steps: int) -> Stop | None:
        if self.step == total_steps:
            return "epochs"
        return "patience" if spec.train.patience is not None and self.stale >= spec.train.patience else None
