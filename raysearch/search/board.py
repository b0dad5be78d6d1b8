"""The actor between Tune's trials and the resident workers. It holds the leases and the orders.

Trials must not own workers, since Tune destroys the actor of a trial that fails and keeps only one idle
actor. An order stays until it is answered, so workers that were restarted find it again and repeat it.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from raysearch.runs.records import Checkpoint, TrialEnd

MAX_DEATHS = 2  # of its workers, before an order fails its trial

Answer = Checkpoint | TrialEnd


@dataclass(frozen=True)
class Order:
    """Train this trial from evaluation `after` to its next."""

    trial: int
    after: int


@dataclass
class _Pending:
    order: Order
    taken: bool = False
    deaths: int = 0
    answered: set[int] = field(default_factory=set)
    answer: Answer | None = None


@dataclass
class _Group:
    up: bool = False
    leased: bool = False
    retired: str | None = None  # why it will never come back
    pending: _Pending | None = None


class Board:
    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._groups: dict[int, _Group] = {}
        self._activity: tuple[str, int, int] | None = None
        self._closed = False
        self._changed = asyncio.Condition()

    async def _notify(self) -> None:
        async with self._changed:
            self._changed.notify_all()

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with self._changed:
            await self._changed.wait_for(condition)

    async def _settle(self, group: _Group, answer: Answer) -> None:
        if group.pending:
            group.pending.answer, group.pending = answer, None
        await self._notify()

    # For the driver

    async def add_group(self) -> int:
        self._groups[len(self._groups)] = _Group()
        return len(self._groups) - 1

    async def lease(self) -> int | None:
        """A group that is up and free, if there is one."""
        for number, group in self._groups.items():
            if group.up and not group.leased and not group.pending:
                group.leased = True
                return number
        return None

    async def release(self, number: int) -> None:
        self._groups[number].leased = False

    async def retire(self, number: int, cause: str) -> None:
        group = self._groups[number]
        group.up, group.retired = False, group.retired or cause
        await self._settle(group, TrialEnd(reason="failed", cause=group.retired))

    async def overview(self) -> tuple[str | None, tuple[str, int, int] | None]:
        """Why no group can ever start, if so; and what the workers last said they were doing."""
        causes = [group.retired for group in self._groups.values()]
        return causes[0] if causes and all(causes) else None, self._activity

    async def close(self) -> None:
        self._closed = True
        await self._notify()

    # For a trial

    async def place(self, number: int, order: Order) -> Answer:
        group = self._groups[number]
        await self._until(lambda: group.pending is None)
        if group.retired:
            return TrialEnd(reason="failed", cause=group.retired)
        pending = group.pending = _Pending(order)
        await self._notify()
        await self._until(lambda: pending.answer is not None)
        assert pending.answer is not None
        return pending.answer

    # For workers

    async def join(self, number: int) -> None:
        """Once per start of a group, before any of its ranks asks for an order."""
        group = self._groups[number]
        group.up = True
        if (pending := group.pending) and pending.taken:
            pending.taken, pending.deaths, pending.answered = False, pending.deaths + 1, set()
            if pending.deaths >= MAX_DEATHS:
                cause = "Its workers died twice at the same place. If memory ran out, lower resources.micro_batch_size."
                await self._settle(group, TrialEnd(reason="failed", cause=cause))

    async def next_order(self, number: int, rank: int) -> Order | None:
        """Every rank asks for itself: one that idled in a broadcast would die at the process group's time-out."""
        group = self._groups[number]
        await self._until(lambda: self._closed or (group.pending is not None and rank not in group.pending.answered))
        if self._closed or group.pending is None:
            return None
        group.pending.taken = True
        return group.pending.order

    async def answer(self, number: int, rank: int, answer: Answer) -> None:
        group = self._groups[number]
        if pending := group.pending:
            pending.answered.add(rank)
            if len(pending.answered) == self._ranks:
                await self._settle(group, answer)

    async def abandon(self, number: int, order: Order, end: TrialEnd) -> None:
        """One rank has failed, and the others may be waiting for it. The group is about to restart."""
        group = self._groups[number]
        if group.pending and group.pending.order == order:
            group.up = False
            await self._settle(group, end)

    async def report(self, task: str, done: int, total: int) -> None:
        self._activity = (task, done, total)
