"""A split of a run, and how sure its figures are for each checkpoint."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from raysearch import user_code
from raysearch.config.sections import Data
from raysearch.config.settings import Role
from raysearch.config.spec import Spec
from raysearch.corpus.utterances import Utterance, cells_of, in_split, is_unseen, judging
from raysearch.errors import UserError
from raysearch.fairness import pareto
from raysearch.fairness.cells import code
from raysearch.fairness.harm import Harm, harm_of
from raysearch.fairness.intervals import Difference, Estimate, Interval, NoiseFloor, smallest_confirmable_gap
from raysearch.fairness.measures import MEASURES, measure_named
from raysearch.fairness.metrics import (
    Metrics,
    Outcomes,
    defined_mean,
    group_rates,
    group_wf1s,
    language_figure,
    languages_with_a_gap,
    number,
    over_languages,
    summarise,
)
from raysearch.fairness.resampling import Resampler, Resampling
from raysearch.results.front import Front, FrontSummary, Point, points_of
from raysearch.runs.folder import RunFolder

MAX_NEAR_FRONT = 100


class Assessed(Point):
    """With its intervals, its noise floor and its paired differences from ERM."""

    intervals: dict[str, Interval]
    noise_floor: NoiseFloor | None
    versus_erm: dict[str, Difference] | None
    versus_head: dict[str, Difference] | None = None  # from the linear head with the corrections for skew
    harm: Harm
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


class AssessedMetrics(Metrics):
    intervals: dict[str, Any]  # by figure, and under `languages` in the shape of the figures there
    noise_floor: NoiseFloor | None
    resampling: Resampling


def _speakers_and_lines(utterances: Sequence[Utterance]) -> tuple[list[str], list[str]]:
    return [u.speaker for u in utterances], [u.value("line") for u in utterances]


def confirmable_limit(utterances: Sequence[Utterance], data: Data, measure: str = "avg_gap") -> float | None:
    """The limit that would be confirmed half the time for a gapless model; None if there is no gap to measure."""
    test = list(itertools.compress(in_split(utterances, "test"), is_unseen(utterances)))
    if not test:
        return None
    return smallest_confirmable_gap(cells_of(test, data), [u.label for u in test], *_speakers_and_lines(test), measure)


def require_test_split(run: RunFolder) -> list[Utterance]:
    utterances = in_split(run.utterances, "test")
    if not utterances:
        raise UserError(f"The data of {run.location} has no test split, so nothing unseen can confirm a choice.")
    return utterances


def with_intervals(estimate: Estimate) -> AssessedMetrics:
    return AssessedMetrics(
        **dict(summarise(estimate.outcomes, estimate.measure, estimate.score)),
        intervals=estimate.intervals() | {"languages": estimate.language_intervals()},
        noise_floor=estimate.noise_floor(),
        resampling=estimate.resampler.describe(),
    )


class Evidence:
    def __init__(
        self,
        utterances: Sequence[Utterance],
        spec: Spec,
        predictions: Callable[[str], pa.Table],
        measure: str | None = None,
        counted: Sequence[bool] | None = None,
    ) -> None:
        """`predictions` have a row for each utterance. Those that are not `counted` are left out of every figure."""
        self._counted = [True] * len(utterances) if counted is None else counted
        self.utterances = list(itertools.compress(utterances, self._counted))
        labels = [utterance.label for utterance in self.utterances]
        self._truth = Outcomes.of(cells_of(self.utterances, spec.data), labels, labels)
        self._predictions, self.measure = predictions, measure or spec.search.gap
        self.score = spec.search.score
        self.estimate = functools.lru_cache(maxsize=8)(self._estimate)

    @classmethod
    def of_dev(
        cls, run: RunFolder, predictions: Callable[[str], pa.Table] | None = None, measure: str | None = None
    ) -> "Evidence":
        """By default, of the run's own checkpoints."""
        own = functools.partial(run.dev_predictions, columns=["prediction"])
        return cls(judging(run.utterances), run.info.spec, predictions or own, measure)

    @classmethod
    def of_stored_test(
        cls, run: RunFolder, predictions: Callable[[str], pa.Table] | None = None, measure: str | None = None
    ) -> "Evidence":
        """By default, for checkpoints whose test predictions are stored. Audio that train or dev has does not count."""
        test, stored = require_test_split(run), predictions or run.test.predictions
        return cls(test, run.info.spec, stored, measure, is_unseen(run.utterances))

    @functools.cached_property
    def resampler(self) -> Resampler:
        return Resampler(self._truth.cells, self._truth.label, *_speakers_and_lines(self.utterances))

    @property
    def languages(self) -> set[str]:
        return set(self._truth.cells.languages)

    @property
    def languages_with_a_gap(self) -> list[str]:
        measure = self.measure if self.measure in MEASURES else "avg_gap"  # a user's may need errors to be defined
        return languages_with_a_gap(self._truth.cells, [utterance.label for utterance in self.utterances], measure)

    def outcomes(self, checkpoint: str) -> Outcomes:
        truth, predicted = self._truth, self._predictions(checkpoint)["prediction"].to_pylist()
        if len(predicted) != len(self._counted):
            raise UserError(f"{checkpoint} has {len(predicted)} predictions for {len(self._counted)} utterances.")
        counted = list(itertools.compress(predicted, self._counted))
        return Outcomes(truth.cells, truth.classes, truth.label, code(counted, truth.classes))

    def figures(self, checkpoint: str) -> Metrics:
        return summarise(self.outcomes(checkpoint), self.measure, self.score)

    def _estimate(self, checkpoint: str) -> Estimate:
        return Estimate(self.outcomes(checkpoint), self.resampler, self.measure, self.score)

    def harm(self, checkpoint: str, erm: Point | None) -> Harm:
        return harm_of(self.estimate(checkpoint), self.estimate(erm.name) if erm else None)

    def measured(self, row: Point) -> Point:
        """With this score, its gaps by this measure, and its groups' figures, from its stored predictions."""
        counts = self.outcomes(row.name).counts()
        rates = group_rates(counts)
        groups = (group_wf1s(rates).tolist(), group_wf1s(rates, by_language=True).tolist())
        changes: dict[str, Any] = {"group_wf1s": groups}
        if row.scored_by != self.score:
            changes |= {"scored_by": self.score, self.score: number(defined_mean(language_figure(counts, self.score)))}
        if row.measure != self.measure:
            gaps = language_figure(counts, self.measure, self._truth.classes)
            changes |= {"measure": self.measure, "worst_language_gap": number(np.fmax.reduce(gaps))}
            changes["gap"] = number(over_languages(gaps, self.measure))
        return row.model_copy(update=changes)

    def assessed(self, row: Point, front: Front, front_share: float | None = None) -> Assessed:
        estimate, erm, head = self.estimate(row.name), front.baseline(row), front.reference("head")
        return Assessed(
            **dict(row),
            intervals=estimate.intervals(),
            noise_floor=estimate.noise_floor(),
            versus_erm=estimate.minus(self.estimate(erm.name)) if erm else None,
            versus_head=estimate.minus(self.estimate(head.name)) if head else None,
            harm=self.harm(row.name, erm),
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
    run: RunFolder, measure: str | None = None, min_wf1: float | None = None, with_groups: bool = False
) -> tuple[Front, Evidence]:
    """A run's front and its dev split, by any measure. The search's own is read from the records."""
    front, dev = Front.of_run(run, min_wf1), Evidence.of_dev(run, measure=measure and measure_named(measure))
    if with_groups or dev.measure != front.measure:
        front = Front.of_rows([dev.measured(row) for row in front.rows], run.info, min_wf1, dev.measure)
    return front, dev
