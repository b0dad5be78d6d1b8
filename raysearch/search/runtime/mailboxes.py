"""The one actor through which trials and their workers talk, since neither can be called while it works.

It passes messages on, and remembers the errors of GPUs and the nodes that cannot work.
"""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from raysearch.runs.records import Checkpoint, TrialEnd
from raysearch.runs.shards import signing_key
from raysearch.search.runtime.device_errors import DeviceError, DeviceErrors
from raysearch.search.runtime.node_faults import NodeFault

CLAIM_SECONDS = 60  # after which another worker may encode the same shard, in case the first is lost


@dataclass(frozen=True)
class Answer:
    """What workers report on an order: a new checkpoint, or the end of the trial."""

    order: str  # its name
    content: Checkpoint | TrialEnd
    address: str | None = None  # of the checkpoint
    is_last: bool = False  # the workers cannot be used again


@dataclass(frozen=True)
class Heartbeat:
    """A sign of life from a worker. `activity` is its task, how much of that is done, and the total."""

    node: str
    activity: tuple[str, int, int] | None = None
    device: str = ""  # the node and the worker's GPU on it


class Mailboxes:
    def __init__(self) -> None:
        self._boxes: dict[str, asyncio.Queue[Any]] = defaultdict(asyncio.Queue)
        self._claims: dict[str, float] = {}
        self._activities: dict[str, tuple[str, int, int]] = {}
        self._unfit: dict[str, NodeFault] = {}
        self._device_errors = DeviceErrors()
        self._devices: dict[str, set[str]] = defaultdict(set)  # by the box that their workers write to
        self._closed = False
        self._key = b""

    async def send(self, box: str, message: Any) -> None:
        self._boxes[box].put_nowait(message)
        if isinstance(message, Heartbeat):
            self._devices[box].add(message.device)
            if message.activity:
                self._activities[message.activity[0]] = message.activity
        elif isinstance(message, Answer) and isinstance(message.content, Checkpoint):
            self._device_errors.note_checkpoint(self._devices[box])

    async def receive(self, box: str, seconds: float | None = None) -> tuple[Any, bool]:
        """Return the next message (None if none came in time), and whether the search has been halted."""
        try:
            return await asyncio.wait_for(self._boxes[box].get(), seconds), self._closed
        except TimeoutError:
            return None, self._closed

    async def claim(self, shard: str) -> bool:
        """Return whether the caller is the one to encode this shard of features."""
        free = shard not in self._claims or time.monotonic() - self._claims[shard] > CLAIM_SECONDS
        if free:
            self._claims[shard] = time.monotonic()
        return free

    async def shard_key(self) -> bytes:
        """Return the signing key of the driver's machine, on which this actor runs."""
        self._key = self._key or signing_key()
        return self._key

    async def activities(self) -> list[tuple[str, int, int]]:
        """Return the latest progress of each task that has reported since the last call."""
        latest = list(self._activities.values())
        self._activities = {}
        return latest

    async def blame(self, error: DeviceError) -> str | None:
        self._claims.clear()  # others would wait for the shard that its worker had begun
        return self._device_errors.blame(error)

    async def device_errors_of(self, order: str) -> int:
        return self._device_errors.by_order[order]

    async def exclude(self, fault: NodeFault) -> None:
        self._unfit.setdefault(fault.node, fault)
        self._claims.clear()  # others would wait for the shard that it had begun

    async def unfit(self) -> dict[str, NodeFault]:
        """Return the first fault of each node that cannot work, by the node's id."""
        return self._unfit

    async def close(self) -> None:
        self._closed = True
