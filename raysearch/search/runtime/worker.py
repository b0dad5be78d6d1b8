"""The loop of a resident worker: load the model once, then take orders until the search ends."""

import errno
import re
import time
import traceback
from collections.abc import Callable
from typing import Any

import ray
import ray.train

from raysearch import remote
from raysearch.errors import StorageError, TrainingError, UserError
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import TrialEnd
from raysearch.runs.store import Store
from raysearch.search.runtime.board import Answer
from raysearch.search.runtime.connection import live_node_ids

# Gloo reports a rank that has gone as a plain RuntimeError.
_LOST_PEER = re.compile(r"gloo|NCCL|Connection (closed|reset)", re.IGNORECASE)


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {str(error).strip()[:500]}"


def is_storage_fault(error: BaseException) -> bool:
    return isinstance(error, StorageError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


class Dismissed(BaseException):
    """The search has ended, or has given these workers up."""


class Link:
    """One rank's line to the board."""

    def __init__(self, board: Any, launch: int, rank: int) -> None:
        self.board, self.launch, self._rank = board, launch, rank
        self._reply: Any = None
        self._reported = 0.0

    def next_order(self) -> Any:
        me = ray.get_runtime_context()
        return ray.get(self.board.next_order.remote(self.launch, self._rank, me.get_node_id(), me.current_actor))

    def answer(self, answer: Answer) -> bool:
        return bool(ray.get(self.board.answer.remote(self.launch, answer)))

    def claim(self, shard: str) -> bool:
        return bool(ray.get(self.board.claim.remote(self.launch, self._rank, shard)))

    def on_progress(self, task: str, done: int, total: int) -> None:
        if done < total and time.monotonic() - self._reported < 0.5:
            return
        # The reply to the last report, so that training never waits for the board.
        if self._reply and ray.wait([self._reply], timeout=0)[0] and not ray.get(self._reply):
            raise Dismissed
        self._reply, self._reported = self.board.report.remote(self.launch, (task, done, total)), time.monotonic()


class _Exchange:
    def __init__(self, store: Store, link: Link) -> None:
        self._store, self._link = store, link

    def fetch(self, shard: str) -> bytes | None:
        return self._store.find(shard)

    def claim(self, shard: str) -> bool:
        return self._link.claim(shard)

    def publish(self, shard: str, content: bytes) -> None:
        self._store.write(shard, content)


def _trainer(config: dict[str, Any], link: Link) -> Callable[..., TrialEnd | None]:
    import torch

    from raysearch.training.deepspeed_engine import DeepSpeedEngine
    from raysearch.training.runner import TrialRunner
    from raysearch.training.session import Session

    remote.expect(config["run"])
    run = RunFolder(config["run"])
    for manifest in run.info.spec.data.manifest:
        remote.expect(manifest)
    torch.set_num_threads(run.info.spec.resources.cpus_per_worker)
    exchange = _Exchange(run.features, link) if len(live_node_ids()) > 1 or not run.store.local else None
    session = Session(run.utterances, run.info.labels, DeepSpeedEngine, link.on_progress, exchange)
    runner = TrialRunner(session, run, link.on_progress, f"{ray.util.get_node_ip_address()}/{config['slot']}")

    def train(trial: int, after: int) -> TrialEnd | None:
        try:
            return runner.train(trial, after, link.answer)
        except Exception:
            if ray.train.get_context().get_world_size() == 1:  # more ranks restart instead
                session.close()
            raise

    return train


def serve(config: dict[str, Any]) -> None:
    import torch.distributed as dist  # here, so that the driver, which imports this module too, stays light

    board, rank, ranks = config["board"], dist.get_rank(), dist.get_world_size()
    launch = [ray.get(board.launch.remote(config["slot"], live_node_ids())) if rank == 0 else None]
    dist.broadcast_object_list(launch)
    link = Link(board, int(launch[0] or 0), rank)
    try:
        train = _trainer(config, link)
    except (ImportError, UserError, StorageError) as error:  # a restart would meet the same
        ray.get(board.close.remote(TrainingError(f"Workers cannot start. {describe(error)}")))
        return

    while order := link.next_order():
        try:
            if diverged := train(order.trial, order.after):
                link.answer(diverged)
        except Dismissed:
            return
        except Exception as error:
            if is_storage_fault(error):
                ray.get(board.close.remote(StorageError(str(error))))
                return
            if ranks > 1 and (isinstance(error, dist.DistError) or _LOST_PEER.search(str(error))):
                raise
            link.answer(TrialEnd(reason="failed", cause=describe(error)))
            if ranks > 1:  # the others may be waiting for this rank
                raise
            traceback.print_exc()
