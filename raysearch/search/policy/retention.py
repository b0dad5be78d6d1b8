"""Limit a run's size on disk. A checkpoint that nobody will choose loses its weights, but not its predictions."""

import functools
import itertools

import numpy as np

from raysearch.fairness import pareto
from raysearch.fairness.class_mix import CLASS_MIXES
from raysearch.fairness.measures import MEASURES
from raysearch.results.front import Front, Point
from raysearch.results.rule import Rule
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import folds_of
from raysearch.training.interval_sharing import Sharing

MIN_FRONT_SHARE = 0.01  # on the front in this share of resamples, a checkpoint is within noise of it


def _selectable(rows: list[Point], erm: Point | None) -> set[str]:
    """Return the names of the rows that `select` could pick under some limits, by the rows' own measure."""
    names: set[str] = set()
    for rule in (Rule(), Rule(worst_language=True)):
        costs = [
            (-row.score, rule.gap(row), row.worst_recall_gap or 0, max(rule.group_drop(row, erm), 0)) for row in rows
        ]
        names |= {row.name for row in itertools.compress(rows, pareto.cheapest(np.array(costs)))}
    return names


def _prune_starting_points(run: RunFolder, sharing: Sharing, ended: set[int]) -> set[str]:
    """Drop the training state that no trial will start from, and return the names of the starting points that stay."""
    needed_to_resume = set()
    for trial in run.trials():
        if trial.number in ended:
            continue
        checkpoints = run.checkpoints_of(trial.number)
        if checkpoints:
            needed_to_resume.add(checkpoints[-1].shared_from or checkpoints[-1].name)
    kept = set()
    for point in run.starting_points():
        chain = run.checkpoints_of(point.trial)[: point.evaluation]
        if point.trial not in ended or point.name in needed_to_resume or sharing.is_starting_point(chain, ended):
            kept.add(point.name)
        else:
            run.drop_starting_point(point)
    return kept


class Retention:
    def __init__(self, run: RunFolder) -> None:
        parts: list[RunFolder] = [*folds_of(run)] or [run]
        self._run = run
        self._sharing = {part: Sharing(part) for part in parts}
        self._dropped: set[str] = set()
        self._ended: set[int] = set()
        predictions = functools.lru_cache(1)(functools.partial(run.dev_predictions, columns=["prediction"]))
        self._splits = {mix: SplitMetrics.of_dev(run, predictions, View(class_mix=mix)) for mix in CLASS_MIXES}
        self._measures = list(dict.fromkeys([*MEASURES, run.info.spec.search.gap]))
        self._rows: dict[str, dict[View, Point]] = {}

    def _measured(self, row: Point, view: View) -> Point:
        """Return a checkpoint's point under a view. The first call for a checkpoint computes all of its views."""
        if row.name not in self._rows:
            by_view = {}
            for mix, dev in self._splits.items():
                for point in dev.by_measures(row, self._measures):
                    by_view[View(point.measure, mix)] = point
            self._rows[row.name] = by_view
        return self._rows[row.name][view]

    def drop_spare_weights(self) -> None:
        """Drop the weights and the training state that are no longer needed, if more trials have ended."""
        run = self._run
        ended = {number for number, end in run.trial_ends().items() if end.reason != "failed"}
        if ended == self._ended:
            return
        self._ended = ended
        starting_points: set[str] = set()
        for part, sharing in self._sharing.items():
            starting_points |= _prune_starting_points(part, sharing, ended)
        if run.has_folds:  # folds keep no adapters
            return
        # Until ERM has ended, the collapse line may rise, and put other checkpoints on the front.
        erm_trials = {trial.number for trial in run.trials()[: len(run.plan.listed)] if trial.role == "erm"}
        if run.info.kind != "search" or not run.info.spec.search.prune or not erm_trials <= ended:
            return
        front = Front.of_trials(run)
        kept = starting_points | self._always_kept(front) | self._selectable_in_any_view(front)
        not_to_drop = kept | self._dropped
        spare = [row.name for row in front.rows if row.trial in ended and row.name not in not_to_drop]
        shares = SplitMetrics.of_dev(run).front_shares(front) if spare else {}
        for name in spare:
            if shares.get(name, 0) < MIN_FRONT_SHARE and run.test.predictions(name) is None:
                run.drop_adapter(name)
                self._dropped.add(name)

    def _selectable_in_any_view(self, front: Front) -> set[str]:
        erm = front.reference("erm")
        names: set[str] = set()
        for measure, mix in itertools.product(self._measures, CLASS_MIXES):
            view = View(measure, mix)
            rows = {row.name: self._measured(row, view) for row in front.eligible if row.name not in self._dropped}
            erm_in_view = rows.get(erm.name) if erm else None
            names |= _selectable(list(rows.values()), erm_in_view)
        return names

    def _always_kept(self, front: Front) -> set[str]:
        """Return the references, the best checkpoints of each trial that the spec lists, and the selected one."""
        listed_trials = len(self._run.plan.listed)
        selection = self._run.selection()
        names = {row.name for number, row in front.trial_points().items() if number < listed_trials}
        for number, rows in front.by_trial().items():
            if number < listed_trials:
                names.add(max(rows, key=lambda row: row.score).name)
        erm = front.reference("erm")
        for row in front.rows:
            if row.role and (row.trial < listed_trials or (erm and row.trial == erm.trial)):
                names.add(row.name)
        if selection:
            names.add(selection.checkpoint)
        return names
