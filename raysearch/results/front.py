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
from raysearch.config.probe_plan import WITHOUT_COPIES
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
ModelKind = Literal["probe", "fine_tuned"]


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

    @property
    def model_kind(self) -> ModelKind:
        return "probe" if self.is_probe else "fine_tuned"

    @classmethod
    def of(cls, checkpoint: Checkpoint, trial: Trial) -> "Point":
        return cls(**dict(checkpoint), role=trial.role, settings=trial.settings)


class FrontSummary(Record):
    """A front and its reference checkpoints, as the commands return them."""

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
    """Return [rows, 2]: each row's score and gap, with NaN where one is undefined."""
    return np.array([(row.score, row.gap) for row in rows], dtype=float).reshape(-1, 2)


def name_of(row: Point | None) -> str | None:
    return row.name if row else None


def best_score(rows: Sequence[Point]) -> Point | None:
    return max(rows, key=lambda row: row.score, default=None)


def _best_erm(rows: Sequence[Point], with_probes: bool) -> Point | None:
    """Return the best checkpoint of plain training.

    ERM's probes count if `with_probes` is set, or if no ERM trial has been evaluated yet.
    """
    probes = [row for row in rows if row.role == "plain_head"]
    trials = [row for row in rows if row.role == "erm"]
    if with_probes or not trials:
        return best_score(probes + trials)
    return best_score(trials)


def after_objective_acts(rows: list[Point]) -> list[Point]:
    """Return a trial's checkpoints from where its objective began to act.

    The earlier ones are the same models as ERM's or the trunk's.
    """
    return list(itertools.dropwhile(lambda row: row.plain or row.in_trunk, rows))


def each_model_once(rows: Sequence[Point]) -> list[Point]:
    """Return `rows` with one checkpoint for each distinct model.

    Trials that have trained alike so far hold the same model. ERM's checkpoint is kept for it, or else the first.
    """
    models: dict[object, str] = {}
    for row in sorted(rows, key=lambda row: (row.role != "erm", row.in_trunk)):
        models.setdefault((row.source, row.stretch or row.name, row.score, row.gap), row.name)
    names = set(models.values())
    return [row for row in rows if row.name in names]


@dataclass(frozen=True)
class Front:
    """All checkpoints of one stage, and the thresholds by which they are ranked. `members` is the front itself."""

    rows: list[Point]  # every checkpoint
    guessing: float
    min_wf1: float
    measure: str = "avg_gap"  # which figure the rows' `gap` is
    reference_gap: float = REFERENCE_GAP
    scored_by: str = "wf1"  # which figure the rows' `score` is, and so `guessing` and `min_wf1` too
    probes_compete: bool = True  # if not, they are references that no rule chooses
    from_head: bool = False  # whether the trials start from a probe
    class_mix: str = "observed"
    judged_on: JudgedOn = "dev"

    @classmethod
    def of_run(cls, run: RunFolder, min_wf1: float | None = None) -> "Front":
        """Return the probes' front if they have one of their own, or else the trials'. Only records are read."""
        return cls.of_stage(run, stage_of(run), min_wf1)

    @classmethod
    def of_stage(cls, run: RunFolder, stage: Stage, min_wf1: float | None = None) -> "Front":
        return cls.of_probes(run, min_wf1) if stage == "probes" else cls.of_trials(run, min_wf1)

    @classmethod
    def of_probes(cls, run: RunFolder, min_wf1: float | None = None) -> "Front":
        rows = _probe_rows(run)
        front = cls.of_rows(rows, run.info, min_wf1)
        return replace(front, probes_compete=True, judged_on=rows[0].judged_on if rows else "dev")

    @classmethod
    def of_trials(cls, run: RunFolder, min_wf1: float | None = None) -> "Front":
        """Return the front of the fine-tuned checkpoints, and of the probes judged on the same utterances."""
        rows = [row for row in _probe_rows(run) if row.judged_on == "dev"]
        rows += [Point.of(checkpoint, run.trial(checkpoint.trial)) for checkpoint in run.checkpoints()]
        return cls.of_rows(rows, run.info, min_wf1)

    @classmethod
    def of_rows(
        cls, rows: list[Point], info: RunInfo, min_wf1: float | None = None, view: View = AS_SEARCHED
    ) -> "Front":
        """Return the front of `rows`, which were measured in `view`."""
        search = info.spec.search
        measure = view.measure or search.gap
        class_mix = view.class_mix or search.class_mix
        if min_wf1 is None:
            min_wf1 = info.spec.search.min_wf1
        erm = _best_erm(rows, info.spec.model.starts_from_head)
        if min_wf1 is None:
            min_wf1 = pareto.collapse_threshold(info.guessing_wf1, erm.score if erm else None)
        reference_gap = measure_of(measure).reference_gap
        if measure_of(measure).sums_classes:
            reference_gap *= len(info.labels)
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
        """The checkpoints that a rule may choose: those that have a gap and have not collapsed.

        A checkpoint of the trunk counts once, and not once for each branch.
        """
        rows = [row for row in self.rows if row.gap is not None and not self.is_collapsed(row)]
        rows = [row for row in rows if self.probes_compete or not row.is_probe]
        once = {row.name for row in each_model_once(rows)} if any(row.in_trunk for row in rows) else set()
        return [row for row in rows if not row.in_trunk or row.name in once]

    @property
    def collapsed(self) -> list[Point]:
        return [row for row in self.rows if self.is_collapsed(row)]

    @property
    def members(self) -> list[Point]:
        """The Pareto front, from the best score to the smallest gap. Checkpoints that tie all stay."""
        eligible = self.eligible
        kept = [row for row, keep in zip(eligible, pareto.on_front(points_of(eligible)), strict=True) if keep]
        return sorted(kept, key=lambda row: -row.score)

    @property
    def hypervolume(self) -> float:
        return pareto.hypervolume(points_of(self.eligible), self.guessing, self.reference_gap)

    def reference(self, role: str, only_after_objective_acts: bool = False) -> Point | None:
        """Return the checkpoint with the best score among those with this role.

        With `only_after_objective_acts`, checkpoints from before the objective began to act count only if there are
        no others.
        """
        if role == "erm":
            return _best_erm(self.rows, self.from_head)
        rows = [row for row in self.rows if row.role == role]
        if role == "paper":  # its model is a speech-LLM, so a probe stands for it only where there is no trial
            rows = [row for row in rows if not row.is_probe] or rows
        if only_after_objective_acts:
            rows = after_objective_acts(rows) or rows
        return best_score(rows)

    def baseline(self, row: Point | None = None) -> Point | None:
        """Return the ERM checkpoint to compare `row` with, or any row that a rule could choose.

        It is as strong a model, trained on as much data. So "fairer than ERM at no cost" cannot be won by either.
        """
        if row is None:
            return _best_erm(self.rows, self.from_head or self.probes_compete)
        on_the_same_data = [other for other in self.rows if (other.weights == "refit") == (row.weights == "refit")]
        return _best_erm(on_the_same_data, self.from_head or row.is_probe) or _best_erm(self.rows, with_probes=True)

    def by_trial(self) -> dict[int, list[Point]]:
        """Return the fine-tuned checkpoints by the number of their trial."""
        trials: dict[int, list[Point]] = {}
        for row in self.rows:
            if not row.is_probe:
                trials.setdefault(row.trial, []).append(row)
        return trials

    def area(self, row: Point) -> float:
        """Return the hypervolume of this checkpoint alone."""
        return max(row.score - self.guessing, 0) * max(self.reference_gap - (row.gap or 0), 0)

    def worth(self, row: Point) -> tuple[bool, float, float]:
        """Return a sort key that is larger for a larger area, and smallest for collapsed checkpoints."""
        return not self.is_collapsed(row), 0 if self.is_collapsed(row) else self.area(row), row.score

    def trial_points(self) -> dict[int, Point]:
        """Return the checkpoint that represents each trial: the one of the greatest `worth`."""
        points = {}
        for number, rows in self.by_trial().items():
            with_a_gap = [row for row in after_objective_acts(rows) or rows if row.gap is not None]
            if with_a_gap:
                points[number] = max(with_a_gap, key=self.worth)
        return points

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


def _probe_rows(run: RunFolder) -> list[Point]:
    """Return the run's probes. Those of the first answer lack the altered copies, and count until others have them.

    On clean clips they would often seem the best, though they fail on a real call.
    """
    rows = [Point.of(probe, run.trial(probe.trial)) for probe in run.probes.checkpoints()]
    return [row for row in rows if not WITHOUT_COPIES.items() <= row.settings.items()] or rows


def _probes_compete(info: RunInfo) -> bool:
    """Return whether a rule may choose a probe.

    It may not beside a speech-LLM, since a published speech-LLM must stay a plain adapter.
    """
    model = info.spec.model
    return model.backbone in (*ON_ANY_ENCODER, "probe") or model.starts_from_head


def stage_of(run: RunFolder, checkpoint: str | None = None) -> Stage:
    """Return the stage whose front has `checkpoint`, or by default the stage that a rule chooses from first."""
    probes_have_a_front = any(probe.judged_on == "folds" for probe in run.probes.checkpoints()[:1])
    is_probe = names_a_probe(checkpoint) if checkpoint else _probes_compete(run.info)
    return "probes" if probes_have_a_front and is_probe else "trials"


def on_one_scale(fronts: Mapping[str, Front]) -> dict[str, Front]:
    """Return the fronts with a common collapse line, and a common origin for their hypervolumes.

    Each run's own line and origin follow from its ERM, and would favour the weaker run.
    """
    if len({front.scored_by for front in fronts.values()}) > 1:
        raise UserError("These runs differ in search.score. `raysearch front RUN RUN` judges all by the first one's.")
    if len({front.class_mix for front in fronts.values()}) > 1:
        raise UserError("These runs differ in search.class_mix. `raysearch front RUN RUN` judges all by one.")
    keys = ("min_wf1", "guessing", "reference_gap")
    scale: dict[str, Any] = {key: max((getattr(front, key) for front in fronts.values()), default=0) for key in keys}
    return {name: replace(front, **scale) for name, front in fronts.items()}
