"""The actor between Tune's trials and the resident workers.

Trials must not own workers, since Tune destroys the actor of a trial that fails and keeps only one idle actor.
A trial stays on the board until it is released, so when its workers are lost, the next free ones take it up.
"""

import asyncio
import itertools
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from raysearch.runs.records import Checkpoint, TrialEnd

MAX_DEATHS = 3  # of its workers, between two evaluations, before a trial fails
DIED = "died. If memory ran out, lower resources.micro_batch_size"
HUNG = "hung. If they were only slow, raise resources.hang_minutes"

Answer = Checkpoint | TrialEnd
Activity = tuple[str, int, int]


@dataclass(frozen=True)
class Order:
    """Train this trial, and report each evaluation past `after`."""

    trial: int
    after: int


@dataclass
class _Job:
    trial: int
    answered: int  # the last evaluation that the workers have reported
    wanted: int  # the last that Tune has asked for
    checkpoints: dict[int, Checkpoint] = field(default_factory=dict)
    end: TrialEnd | None = None
    deaths: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class _Launch:
    """One life of one slot's workers."""

    slot: int
    workers: dict[int, tuple[str, Any]] = field(default_factory=dict)  # rank to its node and its actor
    idle: dict[int, asyncio.Future[Order | None]] = field(default_factory=dict)
    job: _Job | None = None
    heard: float = field(default_factory=time.monotonic)


class Board:
    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._jobs: dict[int, _Job] = {}
        self._queue: list[_Job] = []
        self._launches: dict[int, _Launch] = {}
        self._numbers = itertools.count(1)
        self._starts: dict[int, int] = {}  # of each slot
        self._controllers: dict[int, Any] = {}
        self._claims: dict[str, tuple[int, int]] = {}
        self._activity: Activity | None = None
        self._fault: Exception | None = None
        self._closed = False

    def _deal(self) -> None:
        """All ranks of a launch get an order at the same moment, so they cannot disagree on it."""
        for launch in self._launches.values():
            if self._queue and len(launch.idle) == self._ranks:
                job = launch.job = self._queue.pop(0)
                launch.heard = time.monotonic()
                _wake(launch, Order(job.trial, job.answered))

    def _lose(self, number: int, fate: str | None) -> None:
        """Without a `fate` a machine was lost, which says nothing about the trial."""
        launch = self._launches.pop(number)
        self._drop_claims(number)
        _wake(launch, None)
        if (job := launch.job) and job.trial in self._jobs and not job.end:
            job.deaths += fate is not None
            if job.deaths < MAX_DEATHS:
                self._queue.insert(0, job)
            else:
                job.end = TrialEnd(reason="failed", cause=f"{MAX_DEATHS} times at the same place, its workers {fate}.")
            job.changed.set()
        self._deal()

    def _drop_claims(self, number: int) -> None:
        self._claims = {shard: owner for shard, owner in self._claims.items() if owner[0] != number}

    # For the driver

    async def submit(self, trial: int, after: int) -> None:
        self._jobs[trial] = _Job(trial, after, after + 1)
        self._queue.append(self._jobs[trial])
        self._deal()

    async def release(self, trial: int) -> None:
        job = self._jobs.pop(trial)
        self._queue = [other for other in self._queue if other is not job]
        job.changed.set()

    async def sweep(self, nodes: Collection[str], hang_seconds: float) -> list[Any]:
        """Give up on launches that have lost a node or fallen silent. Returns the actors to be ended."""
        doomed = []
        for number, launch in list(self._launches.items()):
            if any(node not in nodes for node, _ in launch.workers.values()):
                self._lose(number, None)
            elif launch.job and time.monotonic() - launch.heard > hang_seconds:
                self._lose(number, HUNG)
            else:
                continue
            doomed += [actor for _, actor in launch.workers.values()]
        return doomed

    async def starts(self, slot: int) -> int:
        return self._starts.get(slot, 0)

    async def add_controller(self, slot: int, actor: Any) -> None:
        self._controllers[slot] = actor

    async def controllers(self) -> list[Any]:
        return list(self._controllers.values())

    async def is_closed(self) -> bool:
        return self._closed

    async def overview(self) -> tuple[Exception | None, Activity | None]:
        """What has ended the search, if anything; and what the workers last said they were doing."""
        return self._fault, self._activity

    async def close(self, fault: Exception | None = None) -> None:
        """Trials that are still here stay unfinished, and go on when the search resumes."""
        if not self._closed:
            self._closed, self._fault = True, fault
        for launch in self._launches.values():
            _wake(launch, None)
        for job in self._jobs.values():
            job.changed.set()

    # For a trial

    async def result(self, trial: int, after: int) -> Answer | None:
        """What follows evaluation `after`; asking lets the workers go on. None once the board is closed."""
        job = self._jobs[trial]
        job.wanted = max(job.wanted, after + 1)
        job.changed.set()
        while after + 1 not in job.checkpoints and not job.end and not self._closed:
            await _change_of(job)
        return job.checkpoints.get(after + 1) or job.end

    # For workers

    async def launch(self, slot: int, nodes: Collection[str]) -> int:
        """Once per start of a slot's workers. `nodes` are the live ones."""
        for number, old in list(self._launches.items()):
            if old.slot == slot:
                self._lose(number, DIED if all(node in nodes for node, _ in old.workers.values()) else None)
        number = next(self._numbers)
        self._launches[number], self._starts[slot] = _Launch(slot), self._starts.get(slot, 0) + 1
        return number

    async def next_order(self, number: int, rank: int, node: str, actor: Any) -> Order | None:
        """Every rank asks for itself: one that idled in a broadcast would die at the process group's time-out."""
        launch = self._launches.get(number)
        if launch is None or self._closed:
            return None
        launch.workers[rank] = (node, actor)
        order = launch.idle[rank] = asyncio.get_running_loop().create_future()
        if len(launch.idle) == self._ranks:
            launch.job = None
        self._deal()
        return await order

    async def answer(self, number: int, answer: Answer) -> bool:
        """Whether the trial goes on. That is known once Tune's scheduler has seen the answer."""
        launch = self._launches.get(number)
        if launch is None or (job := launch.job) is None:
            return False
        job.changed.set()
        if isinstance(answer, TrialEnd):
            job.end = job.end or answer
            self._drop_claims(number)
            return False
        job.checkpoints[answer.evaluation], job.answered, job.deaths = answer, answer.evaluation, 0
        if answer.stop:
            job.end = TrialEnd(reason=answer.stop)

        def is_wanted() -> bool:
            return job.trial in self._jobs and number in self._launches and not job.end and not self._closed

        while is_wanted() and job.wanted <= answer.evaluation:
            await _change_of(job)
        return is_wanted()

    async def report(self, number: int, activity: Activity) -> bool:
        """A sign of life. Returns whether these workers are still part of the search."""
        if launch := self._launches.get(number):
            launch.heard, self._activity = time.monotonic(), activity
        return launch is not None and not self._closed

    async def claim(self, number: int, rank: int, shard: str) -> bool:
        return number in self._launches and self._claims.setdefault(shard, (number, rank)) == (number, rank)


def _wake(launch: _Launch, order: Order | None) -> None:
    for waiting in launch.idle.values():
        if not waiting.done():
            waiting.set_result(order)
    launch.idle = {}


async def _change_of(job: _Job) -> None:
    job.changed.clear()
    await job.changed.wait()
