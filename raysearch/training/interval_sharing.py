"""Trials share their training: a trial takes over the evaluation intervals that another has already trained."""

import functools
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from raysearch.config.settings import random_settings
from raysearch.config.space import Settings
from raysearch.corpus.utterances import in_split
from raysearch.corpus.windows import Windows
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint
from raysearch.training.schedule import Schedule
from raysearch.training.trainer_state import TrainerState

_LIKELY_TRIALS = 64


class Sharing:
    """Finds the intervals that the trials of one search have in common."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._spec = run.info.spec
        self._is_on = run.info.kind == "search" and self._spec.search.share

    def _schedules(self, settings: Iterable[Settings]) -> list[Schedule]:
        size = len(Windows.of(in_split(self._run.utterances, "train")).clips)
        return [Schedule(self._spec.with_settings(self._run.tuning | point), size) for point in settings]

    @functools.cached_property
    def _planned(self) -> list[Schedule]:
        return self._schedules(self._run.plan.known_trials)

    @functools.cached_property
    def _likely(self) -> list[Schedule]:
        """The schedules of random points of the space, which stand for the trials that the sampler has yet to draw."""
        return self._schedules(map(self._run.plan.plainest, random_settings(self._spec, _LIKELY_TRIALS)))

    def is_starting_point(self, checkpoints: Sequence[Checkpoint], ended: Collection[int] = ()) -> bool:
        """Return whether another trial, not among those `ended`, could go on from the last of these checkpoints."""
        if not self._is_on:
            return False
        sampled = range(len(self._planned), self._run.plan.budget)
        has_sampled_trials_left = any(number not in ended for number in sampled)
        if has_sampled_trials_left and any(schedule.follows(checkpoints) for schedule in self._likely):
            return True
        return any(
            schedule.follows(checkpoints)
            for number, schedule in enumerate(self._planned)
            if number != checkpoints[0].trial and number not in ended
        )

    def take_over(self, trial: int, schedule: Schedule, worker: str | None) -> Iterator[Checkpoint]:
        """Record and yield this trial's next checkpoints, for as long as the run folder already has their intervals."""
        checkpoints = self._run.checkpoints_of(trial)
        trainer = TrainerState(schedule.spec, checkpoints)
        while self._is_on and not trainer.stop(schedule.total_steps):
            source = self._run.starting_point(schedule.key(trainer, checkpoints))
            if source is None:
                return
            was_in_trunk = trainer.in_trunk
            trainer.record_evaluation(source)
            checkpoint = source.model_copy(
                update={
                    "trial": trial,
                    "mode": schedule.spec.objective.mode,
                    "in_trunk": was_in_trunk,
                    "shared_from": source.name,
                    "worker": worker,
                    "seconds": 0.0,
                    "dev_seconds": 0.0,
                    "stop": trainer.stop(schedule.total_steps),
                    "recorded": time.time(),
                }
            )
            checkpoints.append(checkpoint)
            self._run.add_shared_checkpoint(checkpoint)
            yield checkpoint
