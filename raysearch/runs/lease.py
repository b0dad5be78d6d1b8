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
from raysearch.runs.records import read_record
from raysearch.runs.store import Store
from raysearch.schema import Record

RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 20.0
_NAME = "lease.json"


class Lease(Record):
    holder: str
    machine: str
    pid: int = Field(gt=0, lt=2**31)
    renewed: float


def _current(store: Store) -> Lease | None:
    """A damaged one, as a power cut leaves it, is no one's: a live holder would write it again."""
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
    lease = _current(store)
    return lease is not None and not _is_known_dead(lease) and time.time() - lease.renewed < EXPIRY_SECONDS


@contextlib.contextmanager
def hold_lease(store: Store) -> Iterator[None]:
    """Refuse a folder whose lease is being renewed; wait out one that is not."""
    found = _current(store)
    # Clocks differ between machines, so this watches for a renewal and does not read the lease's time.
    deadline = time.monotonic() + EXPIRY_SECONDS
    while found and not _is_known_dead(found) and time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 6)
        latest = _current(store)
        if latest and latest != found:
            raise _in_use(store, latest)
        found = latest
    mine = Lease(holder=uuid.uuid4().hex, machine=_machine(), pid=os.getpid(), renewed=time.time())
    store.write_json(_NAME, mine.as_json())
    time.sleep(0.05 if store.local else 1)  # of two that start together, the later write wins
    if (winner := _current(store)) and winner != mine:
        raise _in_use(store, winner)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):  # storage may be away for a while
                latest = _current(store)
                if latest and latest.holder != mine.holder:
                    store.refusal = f"{store.location} was out of reach, and another process has taken it over."
                    return
                store.write_json(_NAME, mine.as_json() | {"renewed": time.time()})

    thread = threading.Thread(target=renew, daemon=True)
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
