"""No training done twice: a trial takes over the stretches that another has trained."""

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
    def __init__(self, run: RunFolder) -> None:
        self._run, self._spec = run, run.info.spec
        self._is_on = run.info.kind == "search" and self._spec.search.share

    def _schedules(self, settings: Iterable[Settings]) -> list[Schedule]:
        size = len(Windows.of(in_split(self._run.utterances, "train")).clips)
        return [Schedule(self._spec.with_settings(self._run.tuning | own), size) for own in settings]

    @functools.cached_property
    def _planned(self) -> list[Schedule]:
        return self._schedules(self._run.plan.listed[: self._run.plan.budget])

    @functools.cached_property
    def _likely(self) -> list[Schedule]:
        """Random points of the space, which stand for the trials that the sampler has yet to draw."""
        return self._schedules(map(self._run.plan.plainest, random_settings(self._spec, _LIKELY_TRIALS)))

    def is_starting_point(self, checkpoints: Sequence[Checkpoint], ended: Collection[int] = ()) -> bool:
        """Whether a trial that has not ended could go on from the last of these checkpoints of another."""
        if not self._is_on:
            return False
        sampled = range(len(self._planned), self._run.plan.budget)
        if any(n not in ended for n in sampled) and any(likely.follows(checkpoints) for likely in self._likely):
            return True
        return any(
            schedule.follows(checkpoints)
            for number, schedule in enumerate(self._planned)
            if number != checkpoints[0].trial and number not in ended
        )

    def take_over(self, trial: int, schedule: Schedule, worker: str | None) -> Iterator[Checkpoint]:
        """Record, as this trial's own, each next stretch that is in the run folder already."""
        own = self._run.checkpoints_of(trial)
        position = TrainerState(schedule.spec, own)
        while self._is_on and not position.stop(schedule.total_steps):
            source = self._run.starting_point(schedule.key(position, own))
            if source is None:
                return
            changes = {
                "trial": trial,
                "mode": schedule.spec.objective.mode,
                "in_trunk": position.in_trunk,
                "shared_from": source.name,
                "worker": worker,
            }
            position.take(source)
            stop = position.stop(schedule.total_steps)
            own.append(
                source.model_copy(
                    update=changes | {"seconds": 0.0, "dev_seconds": 0.0, "stop": stop, "recorded": time.time()}
                )
            )
            self._run.add_shared_checkpoint(own[-1])
            yield own[-1]
