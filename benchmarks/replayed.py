"""Recorded curves as a search would meet them: figures on the speakers that it sees, and on others."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raysearch.config.space import Range, Settings, is_used
from raysearch.corpus.utterances import cells_of, in_split
from raysearch.fairness import pareto
from raysearch.fairness.cells import code
from raysearch.fairness.measures import REFERENCE_GAP
from raysearch.fairness.metrics import Outcomes, defined_mean, language_figure
from raysearch.results.front import Front, Point
from raysearch.runs.folder import RunFolder

ERM, PAPER = 0, 1  # the first two curves
_WEIGHTS = {"train.learning_rate": 9, "objective.logit_adjustment": 4}  # in the distance between two settings


class Recording:
    def __init__(self, folder: Path, dev_only: bool = True) -> None:
        run = RunFolder.open(folder)
        trials = [trial for trial in run.trials() if trial.number in run.trial_ends()]
        self.info, self.settings = run.info, [trial.settings for trial in trials]
        self.checkpoints = [run.checkpoints_of(trial.number) for trial in trials]
        dev, test = in_split(run.utterances, "dev"), [] if dev_only else in_split(run.utterances, "test")
        utterances = dev + test
        self.seen_share = len(dev) / len(utterances) if len(utterances) > len(dev) else 0.5
        cells, labels = cells_of(utterances, run.info.spec.data), code([u.label for u in utterances], run.info.labels)
        _, first, speaker = np.unique([u.speaker for u in utterances], return_index=True, return_inverse=True)
        self.cell_of_speaker = cells.index[first]

        def by_speaker(name: str) -> np.ndarray:
            tables = [run.dev_predictions(name), *([run.fold_predictions(name)] if test else [])]
            answers = code([label for table in tables for label in table["prediction"].to_pylist()], run.info.labels)
            outcomes = Outcomes(cells, run.info.labels, labels, answers)
            (rows, places), size = outcomes.entries(), np.prod(outcomes.shape)
            return np.bincount(speaker[rows] * size + places, minlength=len(first) * size).reshape(-1, *outcomes.shape)

        self.counts = np.array([by_speaker(checkpoint.name) for curve in self.checkpoints for checkpoint in curve])
        self._base = run.info.spec.values()
        self._used = [self._in_use(settings) for settings in self.settings]

    def _in_use(self, settings: Settings) -> Settings:
        values = self._base | settings
        return {key: values[key] for key in self.info.spec.space if is_used(key, values)}

    def nearest(self, settings: Settings, among: list[int]) -> int:
        ours, space = self._in_use(settings), self.info.spec.space

        def distance(theirs: Settings) -> float:
            parts = {
                key: (space[key].share(ours[key]) - space[key].share(theirs[key])) ** 2
                if isinstance(space[key], Range)
                else (ours[key] != theirs[key]) / 2
                for key in ours.keys() & theirs.keys()
            }
            return sum(_WEIGHTS.get(key, 1) * part for key, part in parts.items())

        return min(among, key=lambda curve: distance(self._used[curve]))


@dataclass
class Draw:
    """One draw of the speakers that a search sees. The others are held out."""

    recording: Recording
    rows: list[list[Point]]  # by curve and epoch
    held_out: dict[tuple[int, int], np.ndarray]  # W-F1 and the gap, by curve and evaluation

    @classmethod
    def of(cls, recording: Recording, seed: int) -> "Draw":
        random, is_seen = np.random.default_rng(seed), np.zeros(len(recording.cell_of_speaker), dtype=bool)
        for cell in np.unique(recording.cell_of_speaker):
            speakers = random.permutation(np.flatnonzero(recording.cell_of_speaker == cell))
            is_seen[speakers[: round(recording.seen_share * len(speakers))]] = True
        names = ("wf1", recording.info.spec.search.gap)
        seen, others = (
            iter(np.column_stack([defined_mean(language_figure(counts, name)) for name in names]))
            for counts in (recording.counts[:, part].sum(axis=1).astype(float) for part in (is_seen, ~is_seen))
        )
        rows, held_out = [], {}
        for curve, (settings, checkpoints) in enumerate(zip(recording.settings, recording.checkpoints, strict=True)):
            role = {ERM: "erm", PAPER: "paper"}.get(curve)
            figures = [dict(zip(("wf1", "gap"), next(seen).tolist(), strict=True)) for _ in checkpoints]
            rows.append(
                [Point(**dict(c) | f, role=role, settings=settings) for c, f in zip(checkpoints, figures, strict=True)]
            )
            held_out |= {(curve, checkpoint.evaluation): next(others) for checkpoint in checkpoints}
        return cls(recording, rows, held_out)

    def front(self, rows: list[Point]) -> Front:
        return Front.of_rows(rows, self.recording.info)

    def score(self, picked: list[Point]) -> float:
        """The hypervolume of these checkpoints on the held-out speakers."""
        points = np.array([self.held_out[row.trial, row.evaluation] for row in picked]).reshape(-1, 2)
        return pareto.hypervolume(points, self.recording.info.guessing_wf1, REFERENCE_GAP)
