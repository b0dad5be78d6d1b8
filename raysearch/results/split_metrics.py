"""A split of a run, and how sure its figures are for each checkpoint."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from raysearch import user_code
from raysearch.config.settings import Role
from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance, cells_of, cross_validated, in_split, is_unseen, judging
from raysearch.errors import UserError
from raysearch.fairness import pareto
from raysearch.fairness.cells import code
from raysearch.fairness.harm import Harm, harm_of
from raysearch.fairness.intervals import Difference, Estimate, Interval, NoiseFloor
from raysearch.fairness.measures import MEASURES
from raysearch.fairness.metrics import (
    COMPARABLE,
    Metrics,
    Outcomes,
    group_rates,
    group_wf1s,
    language_figure,
    languages_with_a_gap,
    number,
    over_languages,
    summarise,
)
from raysearch.fairness.resampling import Resampler, Resampling
from raysearch.results.front import Front, FrontSummary, Point, Stage, name_of, points_of, stage_of
from raysearch.results.view import AS_SEARCHED, View, view_of
from raysearch.runs.figures import figures_to_record
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import JudgedOn
from raysearch.schema import Record

MAX_NEAR_FRONT = 100
OTHER = "the other model"  # in place of a checkpoint: one that is known by a table of its answers


class Judged(Record):
    """A checkpoint by one of several attributes."""

    gap: float | None
    interval: Interval
    change: Difference | None  # from the model that it is compared with
    noise_floor: NoiseFloor | None
    harm: Harm


class Assessed(Point):
    """With its intervals, its noise floor and its paired differences from ERM."""

    intervals: dict[str, Interval]
    noise_floor: NoiseFloor | None
    versus_erm: dict[str, Difference] | None
    versus_head: dict[str, Difference] | None = None  # from the probe with the corrections for skew
    harm: Harm
    each: dict[str, Judged] = {}
    front_share: float | None = None


class AssessedFront(FrontSummary):
    front: list[Assessed]  # type: ignore[assignment]
    erm: Assessed | None
    paper: Assessed | None
    head: Assessed | None
    plain_head: Assessed | None
    front_shares: dict[str, float]
    noise_floor: NoiseFloor | None
    resampling: Resampling
    fine_tuned: FrontSummary | None = None  # the second stage, on dev, where this is the probes' front


class AssessedMetrics(Metrics):
    intervals: dict[str, Any]  # by figure, and under `languages` in the shape of the figures there
    noise_floor: NoiseFloor | None
    resampling: Resampling


def speakers_and_lines(utterances: Sequence[Utterance]) -> tuple[list[str], list[str]]:
    return [u.speaker for u in utterances], [u.value("line") for u in utterances]


def require_test_split(run: RunFolder) -> list[Utterance]:
    utterances = in_split(run.utterances, "test")
    if not utterances:
        raise UserError(f"The data of {run.location} has no test split, so nothing unseen can confirm a choice.")
    return utterances


def counted_in_test(run: RunFolder) -> list[bool]:
    """For each clip of the test split: whether it counts. A copy of another split's or speaker's clip does not."""
    copies = run.test.copies() or {}
    pairs = zip(in_split(run.utterances, "test"), is_unseen(run.utterances), strict=True)
    return [is_new and utterance.id not in copies for utterance, is_new in pairs]


def seen_test_clips(run: RunFolder) -> list[Utterance]:
    """Those of the test split whose audio train or dev has, as it is or saved again."""
    copies = run.test.copies() or {}
    pairs = zip(in_split(run.utterances, "test"), is_unseen(run.utterances), strict=True)
    return [utterance for utterance, is_new in pairs if not is_new or copies.get(utterance.id) in ("train", "dev")]


def with_intervals(estimate: Estimate) -> AssessedMetrics:
    return AssessedMetrics(
        **dict(summarise(estimate.outcomes, estimate.measure, estimate.score)),
        intervals=estimate.intervals() | {"languages": estimate.language_intervals()},
        noise_floor=estimate.noise_floor(),
        resampling=estimate.resampler.describe(),
    )


class SplitMetrics:
    def __init__(
        self,
        utterances: Sequence[Utterance],
        spec: Spec,
        predictions: Callable[[str], pa.Table],
        view: View = AS_SEARCHED,
        counted: Sequence[bool] | None = None,
    ) -> None:
        """`predictions` have a row for each utterance. Those that are not `counted` are left out of every figure."""
        self._listed, self._counted = utterances, [True] * len(utterances) if counted is None else counted
        self.utterances = list(itertools.compress(utterances, self._counted))
        self.spec, self.view, self._predictions = spec, view.over(view_of(spec.search)), predictions
        self.measure, self.class_mix, self.score = str(self.view.measure), str(self.view.class_mix), spec.search.score
        labels = [utterance.label for utterance in self.utterances]
        self.truth = Outcomes.of(cells_of(self.utterances, spec.data), labels, labels, self.class_mix)
        self.judged_on: JudgedOn = "dev"
        self.estimate = functools.lru_cache(maxsize=8)(self._estimate)

    @classmethod
    def of_dev(
        cls, run: RunFolder, predictions: Callable[[str], pa.Table] | None = None, view: View = AS_SEARCHED
    ) -> "SplitMetrics":
        """By default, of the run's own checkpoints."""
        stored = functools.partial(run.dev_predictions, columns=["prediction"])
        return cls(judging(view.utterances(run)), run.info.spec, predictions or stored, view)

    @classmethod
    def of_folds(cls, run: RunFolder, view: View = AS_SEARCHED) -> "SplitMetrics":
        """All clips outside the test split, for the probes, which have answered each of them out of fold."""
        folds = cls(cross_validated(view.utterances(run)), run.info.spec, run.predictions_out_of_fold, view)
        folds.judged_on = "folds"
        return folds

    @classmethod
    def of_front(cls, run: RunFolder, front: Front, view: View = AS_SEARCHED) -> "SplitMetrics":
        """The clips that this front is judged on."""
        return cls.of_folds(run, view) if front.judged_on == "folds" else cls.of_dev(run, view=view)

    @classmethod
    def of_stored_test(
        cls, run: RunFolder, predictions: Callable[[str], pa.Table] | None = None, view: View = AS_SEARCHED
    ) -> "SplitMetrics":
        """By default, for checkpoints whose test predictions are stored. Audio that train or dev has does not count."""
        require_test_split(run)
        test, stored = in_split(view.utterances(run), "test"), predictions or run.test.predictions
        return cls(test, run.info.spec, stored, view, counted_in_test(run))

    def with_every_row(self) -> "SplitMetrics":
        """The rows that do not count are counted too, as `evaluate` of an export would count them."""
        return SplitMetrics(self._listed, self.spec, self._predictions, self.view)

    def rows_in_gaps(self, languages: Sequence[str]) -> "SplitMetrics":
        """Only the rows of these languages whose group is known, and large enough to enter a gap."""
        cells = self.truth.cells
        wanted = np.isin(cells.language, [cells.languages.index(language) for language in languages])
        counted = np.array(self._counted)
        counted[np.flatnonzero(counted)] = wanted & (cells.group < len(cells.groups))
        return SplitMetrics(self._listed, self.spec, self._predictions, self.view, counted.tolist())

    def with_answers(self, answers: Sequence[str]) -> "SplitMetrics":
        """It also knows `OTHER`, which gave these answers to the utterances that count."""
        given = iter(answers)
        table = pa.table({"prediction": [next(given) if is_counted else "" for is_counted in self._counted]})

        def predictions(name: str) -> pa.Table:
            return table if name == OTHER else self._predictions(name)

        return SplitMetrics(self._listed, self.spec, predictions, self.view, self._counted)

    @functools.cached_property
    def each(self) -> dict[str, "SplitMetrics"]:
        """The same split by each attribute of the view."""
        view, predictions = replace(self.view, each=()), functools.lru_cache(maxsize=4)(self._predictions)
        specs = {name: self.spec.with_settings({"data.group": [name]}) for name in self.view.each}
        return {
            name: SplitMetrics(self._listed, spec, predictions, view, self._counted) for name, spec in specs.items()
        }

    @property
    def parts(self) -> Mapping[str | None, "SplitMetrics"]:
        """Those whose groups are judged: each attribute's, or else this one's own."""
        return dict(self.each.items()) if self.each else {None: self}

    @functools.cached_property
    def resampler(self) -> Resampler:
        return Resampler(self.truth.cells, self.truth.label, *speakers_and_lines(self.utterances))

    @property
    def languages(self) -> set[str]:
        return set(self.truth.cells.languages)

    @property
    def languages_with_a_gap(self) -> list[str]:
        measure = self.measure if self.measure in MEASURES else "avg_gap"  # a user's may need errors to be defined
        return languages_with_a_gap(self.truth.cells, [utterance.label for utterance in self.utterances], measure)

    def outcomes(self, checkpoint: str) -> Outcomes:
        truth, predicted = self.truth, self._predictions(checkpoint)["prediction"].to_pylist()
        if len(predicted) != len(self._counted):
            raise UserError(f"{checkpoint} has {len(predicted)} predictions for {len(self._counted)} utterances.")
        counted = list(itertools.compress(predicted, self._counted))
        return replace(truth, prediction=code(counted, truth.classes))

    def figures(self, checkpoint: str) -> Metrics:
        return summarise(self.outcomes(checkpoint), self.measure, self.score)

    def _estimate(self, checkpoint: str) -> Estimate:
        return Estimate(self.outcomes(checkpoint), self.resampler, self.measure, self.score)

    def harm(self, checkpoint: str, baseline: str | None) -> Harm:
        other = self.estimate(baseline) if baseline else None
        return harm_of(self.estimate(checkpoint), other, OTHER if baseline == OTHER else "ERM")

    def by_attribute(self, checkpoint: str, baseline: str | None) -> dict[str, Judged]:
        found = {}
        for name, part in self.each.items():
            estimate = part.estimate(checkpoint)
            found[name] = Judged(
                gap=number(estimate.draws("gap")[0]),
                interval=estimate.interval("gap"),
                change=estimate.minus(part.estimate(baseline)).get("gap") if baseline else None,
                noise_floor=estimate.noise_floor(),
                harm=part.harm(checkpoint, baseline),
            )
        return found

    def measured(self, row: Point) -> Point:
        """As this view has it, and with its groups' figures, from its stored predictions."""
        return self.by_measures(row, [self.measure])[0]

    def by_measures(self, row: Point, measures: Sequence[str]) -> list[Point]:
        counts = [part.outcomes(row.name).counts() for part in self.parts.values()]
        is_as_recorded = (row.class_mix, row.scored_by, row.judged_on) == (self.class_mix, self.score, self.judged_on)
        if not is_as_recorded or self.truth.too_small:
            recorded = row.measure if user_code.is_usable(row.measure) else "avg_gap"
            figures = figures_to_record(summarise(self.outcomes(row.name), recorded, self.score))
            row = row.model_copy(update=figures | {"judged_on": self.judged_on})
        groups = (np.concatenate([group_wf1s(group_rates(own), by) for own in counts]).tolist() for by in (False, True))
        row = row.model_copy(update={"group_wf1s": tuple(groups)})
        if self.each:
            recalls = np.fmax.reduce([language_figure(own, "worst_recall_gap") for own in counts], axis=None)
            row = row.model_copy(update={"worst_recall_gap": number(recalls)})

        def by(measure: str) -> Point:
            gaps = np.array([language_figure(own, measure, self.truth.classes) for own in counts])
            means, worst = over_languages(gaps, measure), np.fmax.reduce(gaps, axis=-1)
            changes = {"measure": measure, "gap": number(means.max()), "worst_language_gap": number(worst.max())}
            return row.model_copy(
                update=changes | {"each_gap": (means.tolist(), worst.tolist()) if self.each else None}
            )

        return [row if row.measure == measure and not self.each else by(measure) for measure in measures]

    def assessed(self, row: Point, front: Front, front_share: float | None = None) -> Assessed:
        estimate, erm, head = self.estimate(row.name), front.baseline(row), front.reference("head")
        each, intervals = self.by_attribute(row.name, name_of(erm)), estimate.intervals()
        if each:
            intervals["gap"] = max(each.values(), key=lambda own: own.gap or 0).interval
        return Assessed(
            **dict(row),
            intervals=intervals,
            noise_floor=estimate.noise_floor(),
            versus_erm=estimate.minus(self.estimate(erm.name)) if erm else None,
            versus_head=estimate.minus(self.estimate(head.name)) if head else None,
            harm=self.harm(row.name, name_of(erm)),
            each=each,
            front_share=front_share,
        )

    def front_shares(self, front: Front) -> dict[str, float]:
        """For the checkpoints nearest the front, the share of resamples in which each is on it."""
        ranks = pareto.ranks(points_of(front.eligible))
        last = np.sort(ranks)[:MAX_NEAR_FRONT].max(initial=0)
        near = [row for row, rank in zip(front.eligible, ranks, strict=True) if rank <= last]
        if not near or not user_code.is_usable(self.measure):
            return {}
        estimates = (self._estimate(row.name) for row in near)
        draws = np.stack([[e.draws("score")[1:], e.draws("gap")[1:]] for e in estimates]).transpose(2, 0, 1)
        draws[draws[..., 0] < front.min_wf1] = np.nan
        shares = np.mean([pareto.on_front(points) for points in draws], axis=0)
        return {row.name: float(share) for row, share in zip(near, shares, strict=True)}

    def front_summary(self, front: Front) -> AssessedFront:
        plain, shares = front.summary(), self.front_shares(front)

        def full(row: Point) -> Assessed:
            return self.assessed(row, front, shares.get(row.name))

        references = {role: full(row) if (row := getattr(plain, role)) else None for role in get_args(Role)}
        members = [full(row) for row in plain.front]
        return AssessedFront(
            **dict(plain) | {"front": members} | references,
            front_shares=shares,
            noise_floor=next((row.noise_floor for row in (references["erm"], *members) if row), None),
            resampling=self.resampler.describe(),
        )


def judged_front(
    run: RunFolder,
    view: View = AS_SEARCHED,
    min_wf1: float | None = None,
    with_groups: bool = False,
    stage: Stage | None = None,
) -> tuple[Front, SplitMetrics]:
    """A stage's front and the clips that it is judged on, in any view. The search's own is read from the records."""
    front = Front.of_stage(run, stage or stage_of(run), min_wf1)
    dev = SplitMetrics.of_front(run, front, view)
    for name, part in dev.each.items():
        if not part.languages_with_a_gap:
            raise UserError(f"No language has two values of {name} to compare in the dev split. {COMPARABLE}")
    if with_groups or dev.view != view_of(run.info.spec.search) or dev.truth.too_small:
        rows = [dev.measured(row) for row in front.rows if not dev.each or _can_be_used(row, run)]
        remeasured = Front.of_rows(rows, run.info, min_wf1, dev.view)
        front = replace(remeasured, probes_compete=front.probes_compete, judged_on=front.judged_on)
    if front.judged_on == "dev" and (probes := Front.of_probes(run)).judged_on == "folds":
        references = [dev.measured(row) for role in ("plain_head", "head") if (row := probes.reference(role))]
        front = replace(front, rows=references + front.rows, probes_compete=False, from_head=False)
    return front, dev


def _can_be_used(row: Point, run: RunFolder) -> bool:
    """The search kept the weights of what its own groups could choose, and anything can be refitted."""
    return bool(row.role) or row.weights == "refit" or run.has_adapter(row.name)
