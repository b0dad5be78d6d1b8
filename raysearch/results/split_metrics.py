"""The figures of a run's checkpoints on one split, with their intervals."""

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
from raysearch.corpus.utterances import Utterance, cells_of, cross_validated, dev_utterances, in_split, is_unseen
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
    """A checkpoint's gap and harm for one of several attributes."""

    gap: float | None
    interval: Interval
    change: Difference | None  # from the model that it is compared with
    noise_floor: NoiseFloor | None
    harm: Harm


class Assessed(Point):
    """A checkpoint with its intervals, its noise floor and its paired differences from ERM."""

    intervals: dict[str, Interval]
    noise_floor: NoiseFloor | None
    versus_erm: dict[str, Difference] | None
    versus_head: dict[str, Difference] | None = None  # from the probe with the corrections for skew
    harm: Harm
    each: dict[str, Judged] = {}
    front_share: float | None = None
    offered: bool = True  # false for a member of the front that costs score and buys no gap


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
    """Return the two columns by which a `Resampler` draws utterances together."""
    speakers = [utterance.speaker for utterance in utterances]
    lines = [utterance.value("line") for utterance in utterances]
    return speakers, lines


def require_test_split(run: RunFolder) -> list[Utterance]:
    utterances = in_split(run.utterances, "test")
    if not utterances:
        raise UserError(f"The data of {run.location} has no test split, so nothing unseen can confirm a choice.")
    return utterances


def counted_in_test(run: RunFolder) -> list[bool]:
    """Return whether each test utterance counts. A copy of another split's or speaker's audio does not."""
    copies = run.test.copies() or {}
    pairs = zip(in_split(run.utterances, "test"), is_unseen(run.utterances), strict=True)
    return [is_new and utterance.id not in copies for utterance, is_new in pairs]


def seen_test_clips(run: RunFolder) -> list[Utterance]:
    """Return the test utterances whose audio is also in train or dev, as it is or saved again."""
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
    """Measures any checkpoint on one split. All checkpoints share its resamples, so differences are paired."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        spec: Spec,
        predictions: Callable[[str], pa.Table],
        view: View = AS_SEARCHED,
        counted: Sequence[bool] | None = None,
    ) -> None:
        """`predictions` returns a checkpoint's table, which has a row for each of `utterances`.

        Utterances that are not `counted` are left out of every figure.
        """
        self._listed = utterances
        self._counted = [True] * len(utterances) if counted is None else counted
        self.utterances = list(itertools.compress(utterances, self._counted))
        self.spec = spec
        self.view = view.over(view_of(spec.search))
        self._predictions = predictions
        self.measure = str(self.view.measure)
        self.class_mix = str(self.view.class_mix)
        self.score = spec.search.score
        labels = [utterance.label for utterance in self.utterances]
        self.truth = Outcomes.of(cells_of(self.utterances, spec.data), labels, labels, self.class_mix)
        self.judged_on: JudgedOn = "dev"
        self.estimate = functools.lru_cache(maxsize=8)(self._estimate)

    @classmethod
    def of_dev(
        cls, run: RunFolder, predictions: Callable[[str], pa.Table] | None = None, view: View = AS_SEARCHED
    ) -> "SplitMetrics":
        """Return the metrics on dev. By default, the predictions are those that the run has stored."""
        stored = functools.partial(run.dev_predictions, columns=["prediction"])
        return cls(dev_utterances(view.utterances(run)), run.info.spec, predictions or stored, view)

    @classmethod
    def of_folds(cls, run: RunFolder, view: View = AS_SEARCHED) -> "SplitMetrics":
        """Return the metrics on all utterances outside the test split, which probes answer out of fold."""
        folds = cls(cross_validated(view.utterances(run)), run.info.spec, run.predictions_out_of_fold, view)
        folds.judged_on = "folds"
        return folds

    @classmethod
    def of_front(cls, run: RunFolder, front: Front, view: View = AS_SEARCHED) -> "SplitMetrics":
        """Return the metrics on the utterances that this front is judged on."""
        return cls.of_folds(run, view) if front.judged_on == "folds" else cls.of_dev(run, view=view)

    @classmethod
    def of_stored_test(
        cls, run: RunFolder, predictions: Callable[[str], pa.Table] | None = None, view: View = AS_SEARCHED
    ) -> "SplitMetrics":
        """Return the metrics on the test split, where audio that train or dev has does not count.

        By default, the predictions are those that the run has stored.
        """
        require_test_split(run)
        test = in_split(view.utterances(run), "test")
        stored = predictions or run.test.predictions
        return cls(test, run.info.spec, stored, view, counted_in_test(run))

    def with_every_row(self) -> "SplitMetrics":
        """Return a copy in which every row counts, as it would in `evaluate` of an export."""
        return SplitMetrics(self._listed, self.spec, self._predictions, self.view)

    def rows_in_gaps(self, languages: Sequence[str]) -> "SplitMetrics":
        """Return a copy with only these languages' rows whose group is known and large enough for a gap."""
        cells = self.truth.cells
        wanted = np.isin(cells.language, [cells.languages.index(language) for language in languages])
        counted = np.array(self._counted)
        counted[np.flatnonzero(counted)] = wanted & (cells.group < len(cells.groups))
        return SplitMetrics(self._listed, self.spec, self._predictions, self.view, counted.tolist())

    def with_answers(self, answers: Sequence[str]) -> "SplitMetrics":
        """Return a copy that also knows `OTHER`, which gave `answers` to the utterances that count."""
        given = iter(answers)
        table = pa.table({"prediction": [next(given) if is_counted else "" for is_counted in self._counted]})

        def predictions(name: str) -> pa.Table:
            return table if name == OTHER else self._predictions(name)

        return SplitMetrics(self._listed, self.spec, predictions, self.view, self._counted)

    @functools.cached_property
    def each(self) -> dict[str, "SplitMetrics"]:
        """The same split, grouped by each attribute of the view in turn."""
        view = replace(self.view, each=())
        predictions = functools.lru_cache(maxsize=4)(self._predictions)
        specs = {name: self.spec.with_settings({"data.group": [name]}) for name in self.view.each}
        return {
            name: SplitMetrics(self._listed, spec, predictions, view, self._counted) for name, spec in specs.items()
        }

    @property
    def parts(self) -> Mapping[str | None, "SplitMetrics"]:
        """The groupings that are judged: one for each attribute of the view, or else only this one."""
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
        predicted = self._predictions(checkpoint)["prediction"].to_pylist()
        if len(predicted) != len(self._counted):
            raise UserError(f"{checkpoint} has {len(predicted)} predictions for {len(self._counted)} utterances.")
        counted = list(itertools.compress(predicted, self._counted))
        return replace(self.truth, prediction=code(counted, self.truth.classes))

    def figures(self, checkpoint: str) -> Metrics:
        return summarise(self.outcomes(checkpoint), self.measure, self.score)

    def _estimate(self, checkpoint: str) -> Estimate:
        return Estimate(self.outcomes(checkpoint), self.resampler, self.measure, self.score)

    def harm(self, checkpoint: str, baseline: str | None) -> Harm:
        other = self.estimate(baseline) if baseline else None
        return harm_of(self.estimate(checkpoint), other, OTHER if baseline == OTHER else "ERM")

    def by_attribute(self, checkpoint: str, baseline: str | None) -> dict[str, Judged]:
        judged = {}
        for name, part in self.each.items():
            estimate = part.estimate(checkpoint)
            judged[name] = Judged(
                gap=number(estimate.draws("gap")[0]),
                interval=estimate.interval("gap"),
                change=estimate.minus(part.estimate(baseline)).get("gap") if baseline else None,
                noise_floor=estimate.noise_floor(),
                harm=part.harm(checkpoint, baseline),
            )
        return judged

    def measured(self, row: Point) -> Point:
        """Return the checkpoint measured again in this view, from its predictions, with each group's W-F1."""
        return self.by_measures(row, [self.measure])[0]

    def by_measures(self, row: Point, measures: Sequence[str]) -> list[Point]:
        """Return the checkpoint as `measured` does, once for each of `measures`."""
        part_counts = [part.outcomes(row.name).counts() for part in self.parts.values()]
        is_as_recorded = (row.class_mix, row.scored_by, row.judged_on) == (self.class_mix, self.score, self.judged_on)
        if not is_as_recorded or self.truth.too_small:
            recorded = row.measure if user_code.is_usable(row.measure) else "avg_gap"
            figures = figures_to_record(summarise(self.outcomes(row.name), recorded, self.score))
            row = row.model_copy(update=figures | {"judged_on": self.judged_on})

        part_rates = [group_rates(counts) for counts in part_counts]
        by_group = np.concatenate([group_wf1s(rates) for rates in part_rates]).tolist()
        by_cell = np.concatenate([group_wf1s(rates, by_language=True) for rates in part_rates]).tolist()
        row = row.model_copy(update={"group_wf1s": (by_group, by_cell)})
        if self.each:
            recall_gaps = [language_figure(counts, "worst_recall_gap") for counts in part_counts]
            row = row.model_copy(update={"worst_recall_gap": number(np.fmax.reduce(recall_gaps, axis=None))})

        def with_gap(measure: str) -> Point:
            if row.measure == measure and not self.each:
                return row
            gaps = np.array([language_figure(counts, measure, self.truth.classes) for counts in part_counts])
            overall = over_languages(gaps, measure)  # [parts]
            worst = np.fmax.reduce(gaps, axis=-1)
            changes = {
                "measure": measure,
                "gap": number(overall.max()),
                "worst_language_gap": number(worst.max()),
                "each_gap": (overall.tolist(), worst.tolist()) if self.each else None,
            }
            return row.model_copy(update=changes)

        return [with_gap(measure) for measure in measures]

    def assessed(self, row: Point, front: Front, front_share: float | None = None) -> Assessed:
        estimate = self.estimate(row.name)
        erm = front.baseline(row)
        probe = front.reference("head")
        each = self.by_attribute(row.name, name_of(erm))
        intervals = estimate.intervals()
        if each:
            intervals["gap"] = max(each.values(), key=lambda judged: judged.gap or 0).interval
        return Assessed(
            **dict(row),
            intervals=intervals,
            noise_floor=estimate.noise_floor(),
            versus_erm=estimate.minus(self.estimate(erm.name)) if erm else None,
            versus_head=estimate.minus(self.estimate(probe.name)) if probe else None,
            harm=self.harm(row.name, name_of(erm)),
            each=each,
            front_share=front_share,
        )

    def worth_offering(self, members: Sequence[Point], worst_language: bool = False) -> list[Point]:
        """Return a front's members, from the best score down, without those that are a poor trade.

        A poor trade has a lower score than another member beyond noise, and no smaller gap beyond noise.
        """
        offered: list[Point] = []
        for row in sorted(members, key=lambda row: -row.score):
            more_accurate = (other for other in offered[::-1] if self._costs_score(row, other))
            rival = next(more_accurate, None)  # the fairest of them
            if rival is None or self._buys_gap(row, rival, worst_language):
                offered.append(row)
        return offered

    def _costs_score(self, row: Point, rival: Point) -> bool:
        change = self.estimate(row.name).change_from(self.estimate(rival.name), "score")
        return change is not None and change.sign_beyond_noise() < 0

    def _buys_gap(self, row: Point, rival: Point, worst_language: bool) -> bool:
        """Return whether `row` has a smaller gap beyond noise. One that cannot be resampled is taken as it stands."""
        pairs = ((part.estimate(row.name), part.estimate(rival.name)) for part in self.parts.values())
        changes = (estimate.change_from(other, "gap", worst_language) for estimate, other in pairs)
        return any(change is None or change.sign_beyond_noise() < 0 for change in changes)

    def front_shares(self, front: Front) -> dict[str, float]:
        """Return, for each checkpoint near the front, the share of resamples in which it is on the front."""
        ranks = pareto.ranks(points_of(front.eligible))
        last = np.sort(ranks)[:MAX_NEAR_FRONT].max(initial=0)
        near = [row for row, rank in zip(front.eligible, ranks, strict=True) if rank <= last]
        if not near or not user_code.is_usable(self.measure):
            return {}
        estimates = (self._estimate(row.name) for row in near)
        draws = np.stack([[estimate.draws("score")[1:], estimate.draws("gap")[1:]] for estimate in estimates])
        draws = draws.transpose(2, 0, 1)  # [resamples, checkpoints, score / gap]
        draws[draws[..., 0] < front.min_wf1] = np.nan
        shares = np.mean([pareto.on_front(points) for points in draws], axis=0)
        return {row.name: float(share) for row, share in zip(near, shares, strict=True)}

    def front_summary(self, front: Front) -> AssessedFront:
        """Return the front's summary, with its members and its references assessed."""
        summary = front.summary()
        shares = self.front_shares(front)

        def assess(row: Point) -> Assessed:
            return self.assessed(row, front, shares.get(row.name))

        references = {}
        for role in get_args(Role):
            reference = getattr(summary, role)
            references[role] = assess(reference) if reference else None
        offered = self.worth_offering(summary.front)
        members = [assess(row).model_copy(update={"offered": row in offered}) for row in summary.front]
        fields = dict(summary) | {"front": members} | references
        return AssessedFront(
            **fields,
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
    """Return a stage's front in `view`, and the metrics on the utterances that it is judged on.

    In the search's own view the figures are read from the records. In any other they are measured again.
    """
    front = Front.of_stage(run, stage or stage_of(run), min_wf1)
    dev = SplitMetrics.of_front(run, front, view)
    for name, part in dev.each.items():
        if not part.languages_with_a_gap:
            raise UserError(f"No language has two values of {name} to compare in the dev split. {COMPARABLE}")
    if with_groups or dev.view != view_of(run.info.spec.search) or dev.truth.too_small:
        rows = [dev.measured(row) for row in front.rows if not dev.each or _can_be_used(row, run)]
        remeasured = Front.of_rows(rows, run.info, min_wf1, dev.view)
        front = replace(remeasured, probes_compete=front.probes_compete, judged_on=front.judged_on)
    if front.judged_on != "dev":
        return front, dev
    probes = Front.of_probes(run)
    if probes.judged_on == "folds":  # two of them are shown beside the fine-tuned trials, as references only
        best_probes = [probes.reference("plain_head"), probes.reference("head")]
        references = [dev.measured(row) for row in best_probes if row]
        front = replace(front, rows=references + front.rows, probes_compete=False, from_head=False)
    return front, dev


def _can_be_used(row: Point, run: RunFolder) -> bool:
    """Return whether the checkpoint's weights exist, or can be had by a refit.

    The search kept only the weights that a rule on its own groups could choose.
    """
    return bool(row.role) or row.weights == "refit" or run.has_adapter(row.name)
