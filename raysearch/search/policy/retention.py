"""A bounded disk: checkpoints that nobody will choose lose their weights, and keep their figures and predictions."""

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
    """What `select` could pick under any limits, by the measure that the rows have."""
    names: set[str] = set()
    for rule in (Rule(), Rule(worst_language=True)):
        costs = [(-r.score, rule.gap(r), r.worst_recall_gap or 0, max(rule.group_drop(r, erm), 0)) for r in rows]
        names |= {row.name for row in itertools.compress(rows, pareto.cheapest(np.array(costs)))}
    return names


def _starting_points(run: RunFolder, sharing: Sharing, ended: set[int]) -> set[str]:
    """Those that are still needed. The others lose their training state."""
    unfinished = (run.checkpoints_of(trial.number) for trial in run.trials() if trial.number not in ended)
    stood_on, kept = {own[-1].shared_from or own[-1].name for own in unfinished if own}, set()
    for point in run.starting_points():
        chain = run.checkpoints_of(point.trial)[: point.evaluation]
        if point.trial not in ended or point.name in stood_on or sharing.is_starting_point(chain, ended):
            kept.add(point.name)
        else:
            run.drop_starting_point(point)
    return kept


class Retention:
    def __init__(self, run: RunFolder) -> None:
        parts: list[RunFolder] = [*folds_of(run)] or [run]
        self._run, self._sharing = run, {part: Sharing(part) for part in parts}
        self._dropped: set[str] = set()
        self._ended: set[int] = set()
        predictions = functools.lru_cache(1)(functools.partial(run.dev_predictions, columns=["prediction"]))
        self._splits = {mix: SplitMetrics.of_dev(run, predictions, View(class_mix=mix)) for mix in CLASS_MIXES}
        self._measures = list(dict.fromkeys([*MEASURES, run.info.spec.search.gap]))
        self._rows: dict[str, dict[View, Point]] = {}

    def _measured(self, row: Point, view: View) -> Point:
        if row.name not in self._rows:
            self._rows[row.name] = {
                View(own.measure, mix): own
                for mix, dev in self._splits.items()
                for own in dev.by_measures(row, self._measures)
            }
        return self._rows[row.name][view]

    def drop_spare_weights(self) -> None:
        run = self._run
        ended = {number for number, end in run.trial_ends().items() if end.reason != "failed"}
        if ended == self._ended:
            return
        self._ended = ended
        starting_points = {name for part, own in self._sharing.items() for name in _starting_points(part, own, ended)}
        if run.has_folds:  # they keep no adapters
            return
        # Until ERM has ended, the collapse line may rise, and put other checkpoints on the front.
        references = {trial.number for trial in run.trials()[: len(run.plan.listed)] if trial.role == "erm"}
        if run.info.kind != "search" or not run.info.spec.search.prune or not references <= ended:
            return
        front = Front.of_trials(run)
        kept = starting_points | self._dropped | self._named(front)
        for view in itertools.starmap(View, itertools.product(self._measures, CLASS_MIXES)):
            rows = {row.name: self._measured(row, view) for row in front.eligible if row.name not in self._dropped}
            kept |= _selectable(list(rows.values()), rows.get(erm.name) if (erm := front.reference("erm")) else None)
        spare = [r.name for r in front.rows if r.trial in ended and r.name not in kept]
        shares = SplitMetrics.of_dev(run).front_shares(front) if spare else {}
        for name in spare:
            if shares.get(name, 0) < MIN_FRONT_SHARE and run.test.predictions(name) is None:
                run.drop_adapter(name)
                self._dropped.add(name)

    def _named(self, front: Front) -> set[str]:
        """The references, the best of each trial that the spec lists, and the one that was selected."""
        planned, selection = len(self._run.plan.listed), self._run.selection()
        best = {row.name for number, row in front.trial_points().items() if number < planned}
        best |= {max(rows, key=lambda r: r.score).name for n, rows in front.by_trial().items() if n < planned}
        erm = front.reference("erm")
        references = {r.name for r in front.rows if r.role and (r.trial < planned or (erm and r.trial == erm.trial))}
        return best | references | ({selection.checkpoint} if selection else set())
