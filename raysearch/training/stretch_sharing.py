"""No training done twice: a trial takes over the stretches that another has trained."""

import functools
import time
from collections.abc import Collection, Iterator, Sequence

from raysearch.data.utterances import in_split
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint
from raysearch.training.position import Position
from raysearch.training.schedule import Schedule, can_be_drawn_again


class Sharing:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._spec = run, run.info.spec
        self._is_on = run.info.kind == "search" and self._spec.search.share

    @functools.cached_property
    def _planned(self) -> list[Schedule]:
        info, size = self._run.info, len(in_split(self._run.utterances, "train"))
        return [Schedule(self._spec.with_settings(s), size) for s in info.planned_trials()[: info.trial_budget()]]

    def is_starting_point(self, checkpoints: Sequence[Checkpoint], ended: Collection[int] = ()) -> bool:
        """Whether a trial that has not ended could go on from the last of these checkpoints of another."""
        if not self._is_on:
            return False
        sampled = range(len(self._planned), self._run.info.trial_budget())
        if can_be_drawn_again(self._spec, checkpoints) and any(number not in ended for number in sampled):
            return True
        return any(
            schedule.follows(checkpoints)
            for number, schedule in enumerate(self._planned)
            if number != checkpoints[0].trial and number not in ended
        )

    def take_over(self, trial: int, schedule: Schedule, worker: str | None) -> Iterator[Checkpoint]:
        """Record, as this trial's own, each next stretch that is in the run folder already."""
        own = self._run.checkpoints_of(trial)
        position = Position.after(schedule.spec, own)
        while self._is_on and not position.stop(schedule.spec, schedule.total_steps):
            source = self._run.starting_point(schedule.key(position, own))
            if source is None:
                return
            position.take(schedule.spec, source)
            changes = {
                "trial": trial,
                "mode": schedule.spec.objective.mode,
                "shared_from": source.name,
                "worker": worker,
            }
            stop = position.stop(schedule.spec, schedule.total_steps)
            own.append(
                source.model_copy(
                    update=changes | {"seconds": 0.0, "dev_seconds": 0.0, "stop": stop, "recorded": time.time()}
                )
            )
            self._run.add_shared_checkpoint(own[-1])
            yield own[-1]
