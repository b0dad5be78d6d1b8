"""One writer per run folder, without file locks, which object stores lack."""

import contextlib
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from raysearch.errors import UserError
from raysearch.progress import Activity, OnProgress
from raysearch.runs.records import read_record
from raysearch.runs.store import Store
from raysearch.schema import Record

RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 20.0
_NAME = "lease.json"


class Lease(Record):
    """Says which process is writing to the folder. Its holder renews it every few seconds."""

    holder: str
    machine: str
    pid: int = Field(gt=0, lt=2**31)
    renewed: float
    activity: Activity | None = None  # the holder's latest progress


def _current(store: Store) -> Lease | None:
    """Return the stored lease. A damaged one, as after a power cut, counts as none: a live holder would rewrite it."""
    try:
        return read_record(store, Lease, _NAME)
    except UserError:
        return None


def _machine() -> str:
    """Names the space in which process ids mean something; containers may share a host name."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.exists() else ''}".strip()


def _is_known_dead(lease: Lease) -> bool:
    if lease.machine != _machine():
        return False
    try:
        os.kill(lease.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


def is_live(store: Store) -> bool:
    """Return whether a process is writing to the folder now."""
    lease = _current(store)
    return lease is not None and not _is_known_dead(lease) and time.time() - lease.renewed < EXPIRY_SECONDS


def current_activity(store: Store) -> Activity | None:
    """Return what the folder's writer last said that it was doing."""
    lease = _current(store)
    return lease.activity if lease else None


def publishing(store: Store, on_progress: OnProgress) -> OnProgress:
    """Return a callback that also puts the progress into the lease, where `status` reads it.

    Several workers report on one task, and each has come a different way. Only the furthest is passed on.
    """
    furthest: dict[tuple[str, int], int] = {}

    def report(task: str, done: int, total: int) -> None:
        done = max(done, furthest.get((task, total), 0))
        furthest[task, total] = done
        store.activity = (task, done, total)
        on_progress(task, done, total)

    return report


def wait_until_free(store: Store) -> None:
    """Wait out a lease that is not being renewed. Raises UserError if it is renewed."""
    lease = _current(store)
    # Clocks differ between machines, so this watches for a renewal and does not read the lease's time.
    deadline = time.monotonic() + EXPIRY_SECONDS
    while lease and not _is_known_dead(lease) and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 6)
        latest = _current(store)
        if latest and latest != lease:
            raise _in_use(store, latest)
        lease = latest


def _acquire(store: Store) -> Lease:
    mine = Lease(holder=uuid.uuid4().hex, machine=_machine(), pid=os.getpid(), renewed=time.time())
    store.write_json(_NAME, mine.as_json())
    time.sleep(0.05 if store.local else 1)  # of two that start together, the later write wins
    winner = _current(store)
    if winner and winner != mine:
        raise _in_use(store, winner)
    return mine


def _renew_until(done: threading.Event, store: Store, mine: Lease) -> None:
    while not done.wait(RENEW_SECONDS):
        with contextlib.suppress(OSError):  # storage may be away for a while
            latest = _current(store)
            if latest and latest.holder != mine.holder:
                store.refusal = f"{store.location} was out of reach, and another process has taken it over."
                return
            store.write_json(_NAME, mine.as_json() | {"renewed": time.time(), "activity": store.activity})


@contextlib.contextmanager
def hold_lease(store: Store) -> Iterator[None]:
    """Be the folder's only writer for the duration of the block. Raises UserError if another process is."""
    wait_until_free(store)
    mine = _acquire(store)
    done = threading.Event()
    thread = threading.Thread(target=_renew_until, args=(done, store, mine), daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(RENEW_SECONDS)
        if not thread.is_alive() and not store.refusal:  # a lease that cannot be reached expires by itself
            with contextlib.suppress(OSError):
                store.delete(_NAME)


def _in_use(store: Store, lease: Lease) -> UserError:
    host = lease.machine.partition(" ")[0]
    return UserError(
        f"{store.location} is in use by process {lease.pid} on {host}. Wait for it, or choose another --out."
    )
