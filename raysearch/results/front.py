"""The Pareto front over checkpoints, by figures outside the test split.

All rows of a front are judged on the same clips. Searched probes answer every fold, and fine-tuned trials as a rule
only the first, which is dev. So such a run has two **stages**, each with a front and an ERM of its own.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, computed_field

from raysearch import user_code
from raysearch.config.sections import ON_ANY_ENCODER
from raysearch.config.settings import Role
from raysearch.errors import UserError
from raysearch.fairness import pareto
from raysearch.fairness.measures import REFERENCE_GAP, measure_of
from raysearch.results.view import AS_SEARCHED, View
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, JudgedOn, RunInfo, Trial, checkpoint_name, names_a_probe
from raysearch.schema import Record

Stage = Literal["probes", "trials"]


class Point(Checkpoint):
    """A checkpoint, with the setting that its trial trained."""

    role: Role | None
    settings: dict[str, Any]
    # W-F1 of each group, and of each cell. Only a front that was measured again has them.
    group_wf1s: tuple[list[float], list[float]] | None = Field(None, exclude=True)
    # Where several attributes are judged: the gap of each, and its worst language's. `gap` is then the largest.
    each_gap: tuple[list[float], list[float]] | None = Field(None, exclude=True)

    source: str | None = Field(None, exclude=True)  # its run, in a front over several

    @computed_field(alias="checkpoint")  # type: ignore[prop-decorator]
    @property
    def name(self) -> str:
        name = self.stored_name or checkpoint_name(self.trial, self.evaluation)
        return f"{self.source}:{name}" if self.source else name

    @classmethod
    def of(cls, checkpoint: Checkpoint, trial: Trial) -> "Point":
        return cls(**dict(checkpoint), role=trial.role, settings=trial.settings)


class FrontSummary(Record):
    front: list[Point]
    measure: str
    scored_by: str
    class_mix: str
    needs_trust: bool  # the measure is the user's own and was not imported, so the gaps have no intervals
    hypervolume: float
    erm: Point | None
    paper: Point | None
    head: Point | None = None  # the best probe with the corrections for skew
    plain_head: Point | None = None  # the best probe of ERM
    judged_on: JudgedOn = "dev"
    checkpoints: int  # without the probes that are only references
    collapsed: list[str]
    min_wf1: float
    guessing_wf1: float


def points_of(rows: Sequence[Point]) -> np.ndarray:
    """[rows, 2]: the score and the gap, NaN where undefined."""
    return np.array([(row.score, row.gap) for row in rows], dtype=float).reshape(-1, 2)


def name_of(row: Point | None) -> str | None:
    return row.name if row else None


def best_score(rows: Sequence[Point]) -> Point | None:
    return max(rows, key=lambda row: row.score, default=None)


def _plain(rows: Sequence[Point], with_head: bool) -> Point | None:
    """The best of plain training. Until a trial of it has been evaluated, that is the plain probe."""
    head, trials = ([row for row in rows if row.role == role] for role in ("plain_head", "erm"))
    return best_score(head * with_head + trials or head)


def own_part(rows: list[Point]) -> list[Point]:
    """A trial's checkpoints from where its objective began to act. Before that they are ERM's or the trunk's."""
    return list(itertools.dropwhile(lambda row: row.plain or row.in_trunk, rows))


def each_model_once(rows: Sequence[Point]) -> list[Point]:
    """Trials that have trained alike so far hold the same model. ERM's checkpoint stands for it, or else the first."""
    models: dict[object, str] = {}
    for row in sorted(rows, key=lambda row: (row.role != "erm", row.in_trunk)):
        models.setdefault((row.source, row.stretch or row.name, row.score, row.gap), row.name)
    names = set(models.values())
    return [row for row in rows if row.name in names]


@dataclass(frozen=True)
class Front:
    rows: list[Point]  # every checkpoint
    guessing: float
    min_wf1: float
    measure: str = "avg_gap"  # which figure the rows' `gap` is
    reference_gap: float = REFERENCE_GAP
    scored_by: str = "wf1"  # which their `score` is. `guessing` and `min_wf1` are in it too
    probes_compete: bool = True  # if not, they are references that no rule chooses
    from_head: bool = False  # whether the trials start from a probe
    class_mix: str = "observed"
    judged_on: JudgedOn = "dev"

    @classmethod
    def of_run(cls, run: RunFolder, min_wf1: float | None = None) -> "Front":
        """From the records alone: the probes' front if they have one of their own, and else the trials'."""
        return cls.of_stage(run, stage_of(run), min_wf1)

    @classmethod
    def of_stage(cls, run: RunFolder, stage: Stage, min_wf1: float | None = None) -> "Front":
        return cls.of_probes(run, min_wf1) if stage == "probes" else cls.of_trials(run, min_wf1)

    @classmethod
    def of_probes(cls, run: RunFolder, min_wf1: float | None = None) -> "Front":
        rows = [Point.of(probe, run.trial(probe.trial)) for probe in run.probes.checkpoints()]
        front = cls.of_rows(rows, run.info, min_wf1)
        return replace(front, probes_compete=True, judged_on=rows[0].judged_on if rows else "dev")

    @classmethod
    def of_trials(cls, run: RunFolder, min_wf1: float | None = None) -> "Front":
        """The fine-tuned checkpoints, with the probes that are judged on the same clips."""
        probes = [probe for probe in run.probes.checkpoints() if probe.judged_on == "dev"]
        rows = [Point.of(checkpoint, run.trial(checkpoint.trial)) for checkpoint in (*probes, *run.checkpoints())]
        return cls.of_rows(rows, run.info, min_wf1)

    @classmethod
    def of_rows(
        cls, rows: list[Point], info: RunInfo, min_wf1: float | None = None, view: View = AS_SEARCHED
    ) -> "Front":
        """The view is the one by which the rows were measured."""
        search = info.spec.search
        measure, class_mix = view.measure or search.gap, view.class_mix or search.class_mix
        if min_wf1 is None:
            min_wf1 = info.spec.search.min_wf1
        erm = _plain(rows, info.spec.model.starts_from_head)
        if min_wf1 is None:
            min_wf1 = pareto.collapse_threshold(info.guessing_wf1, erm.score if erm else None)
        reference_gap = measure_of(measure).reference_gap * (
            len(info.labels) if measure_of(measure).sums_classes else 1
        )
        gaps = (row.gap for row in rows if row.gap is not None and row.score >= min_wf1)
        reference_gap = pareto.reference_gap(reference_gap, erm.gap if erm else min(gaps, default=None))
        return cls(
            rows,
            info.guessing_wf1,
            min_wf1,
            measure,
            reference_gap,
            scored_by=search.score,
            probes_compete=_probes_compete(info),
            from_head=info.spec.model.starts_from_head,
            class_mix=class_mix,
        )

    def is_collapsed(self, row: Point) -> bool:
        return row.score < self.min_wf1

    @property
    def eligible(self) -> list[Point]:
        """Not collapsed, and with a gap that is defined. A trunk counts once, and not once for each branch."""
        rows = [r for r in self.rows if r.gap is not None and not self.is_collapsed(r)]
        rows = [row for row in rows if self.probes_compete or not row.is_probe]
        once = {row.name for row in each_model_once(rows)} if any(row.in_trunk for row in rows) else set()
        return [row for row in rows if not row.in_trunk or row.name in once]

    @property
    def collapsed(self) -> list[Point]:
        return [row for row in self.rows if self.is_collapsed(row)]

    @property
    def members(self) -> list[Point]:
        """From the most accurate to the smallest gap. Checkpoints that tie all stay."""
        eligible = self.eligible
        kept = [row for row, keep in zip(eligible, pareto.on_front(points_of(eligible)), strict=True) if keep]
        return sorted(kept, key=lambda row: -row.score)

    @property
    def hypervolume(self) -> float:
        return pareto.hypervolume(points_of(self.eligible), self.guessing, self.reference_gap)

    def reference(self, role: str, own_merit: bool = False) -> Point | None:
        """Of the checkpoints with that role, the one with the best score."""
        if role == "erm":
            return _plain(self.rows, self.from_head)
        rows = [row for row in self.rows if row.role == role]
        if role == "paper":  # its model is a speech-LLM, so a probe stands for it only where there is no trial
            rows = [row for row in rows if not row.is_probe] or rows
        return best_score((own_part(rows) if own_merit else None) or rows)

    def baseline(self, row: Point | None = None) -> Point | None:
        """Plain training that is as strong as this checkpoint, or as any that a rule could choose.

        So "fairer than ERM at no cost" cannot be won by a stronger model, nor by more training data.
        """
        if row is None:
            return _plain(self.rows, self.from_head or self.probes_compete)
        on_the_same_data = [other for other in self.rows if (other.weights == "refit") == (row.weights == "refit")]
        return _plain(on_the_same_data, self.from_head or row.is_probe) or _plain(self.rows, with_head=True)

    def by_trial(self) -> dict[int, list[Point]]:
        trials: dict[int, list[Point]] = {}
        for row in (row for row in self.rows if not row.is_probe):
            trials.setdefault(row.trial, []).append(row)
        return trials

    def area(self, row: Point) -> float:
        """The hypervolume of this checkpoint alone."""
        return max(row.score - self.guessing, 0) * max(self.reference_gap - (row.gap or 0), 0)

    def worth(self, row: Point) -> tuple[bool, float, float]:
        """Orders checkpoints by their area, the collapsed ones last."""
        return not self.is_collapsed(row), 0 if self.is_collapsed(row) else self.area(row), row.score

    def trial_points(self) -> dict[int, Point]:
        """One checkpoint to stand for each trial."""
        defined = {
            n: [row for row in own_part(rows) or rows if row.gap is not None] for n, rows in self.by_trial().items()
        }
        return {number: max(rows, key=self.worth) for number, rows in defined.items() if rows}

    def summary(self) -> FrontSummary:
        return FrontSummary(
            front=self.members,
            measure=self.measure,
            scored_by=self.scored_by,
            class_mix=self.class_mix,
            needs_trust=not user_code.is_usable(self.measure),
            hypervolume=self.hypervolume,
            erm=self.reference("erm"),
            paper=self.reference("paper"),
            head=self.reference("head"),
            plain_head=self.reference("plain_head"),
            judged_on=self.judged_on,
            checkpoints=sum(not row.is_probe or self.judged_on == "folds" for row in self.rows),
            collapsed=[row.name for row in self.collapsed],
            min_wf1=self.min_wf1,
            guessing_wf1=self.guessing,
        )


def _probes_compete(info: RunInfo) -> bool:
    """A published speech-LLM must stay a plain adapter, so beside one no rule chooses a probe."""
    model = info.spec.model
    return model.backbone in (*ON_ANY_ENCODER, "probe") or model.starts_from_head


def stage_of(run: RunFolder, checkpoint: str | None = None) -> Stage:
    """The stage whose front has that checkpoint; or with none, the one that a rule chooses from first."""
    is_apart = any(probe.judged_on == "folds" for probe in run.probes.checkpoints()[:1])
    is_probe = names_a_probe(checkpoint) if checkpoint else _probes_compete(run.info)
    return "probes" if is_apart and is_probe else "trials"


def on_one_scale(fronts: Mapping[str, Front]) -> dict[str, Front]:
    """With one collapse line and one origin. Each run's own follow from its ERM, and would favour the weaker run."""
    if len({own.scored_by for own in fronts.values()}) > 1:
        raise UserError("These runs differ in search.score. `raysearch front RUN RUN` judges all by the first one's.")
    if len({own.class_mix for own in fronts.values()}) > 1:
        raise UserError("These runs differ in search.class_mix. `raysearch front RUN RUN` judges all by one.")
    keys = ("min_wf1", "guessing", "reference_gap")
    scale: dict[str, Any] = {key: max((getattr(own, key) for own in fronts.values()), default=0) for key in keys}
    return {name: replace(front, **scale) for name, front in fronts.items()}
