"""The loop of a resident worker: load the model once, then take orders until the search ends."""

import ctypes
import errno
import functools
import platform
import re
import time
import traceback
from typing import TYPE_CHECKING, Any

import ray
import ray.train

from raysearch import remote, user_code
from raysearch.errors import StorageError, UserError
from raysearch.gc_control import gc_paused
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun
from raysearch.runs.records import Checkpoint, TrialEnd
from raysearch.runs.shards import Shards
from raysearch.search.policy.orders import Order
from raysearch.search.runtime.connection import live_node_ids
from raysearch.search.runtime.device_errors import DeviceError, may_need_more_memory
from raysearch.search.runtime.mailboxes import Answer, Heartbeat
from raysearch.search.runtime.node_faults import NodeFault, describe, is_device_error, is_node_fault, require_usable_gpu

if TYPE_CHECKING:
    from raysearch.training.session import Session

# The options of glibc's `mallopt`, as malloc.h numbers them.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3

# Gloo reports a rank that has gone as a plain RuntimeError.
_LOST_PEER = re.compile(r"gloo|NCCL|Connection (closed|reset)", re.IGNORECASE)


def is_storage_fault(error: BaseException) -> bool:
    return isinstance(error, StorageError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)


def is_lost_contact(error: BaseException, alone: bool) -> bool:
    """Whether the worker has lost contact with the driver's node or with another rank.

    That is no fault of the trial, which new workers take up. `alone` means that the trial has only one rank.
    """
    import torch

    if isinstance(error, ray.exceptions.RayActorError):
        return True
    return not alone and (isinstance(error, torch.distributed.DistError) or bool(_LOST_PEER.search(str(error))))


class Link:
    """One rank's connection to its trial's actor, through the mailboxes."""

    def __init__(self, mailboxes: Any, group: str, rank: int, run: RunFolder) -> None:
        self._mailboxes = mailboxes
        self._group = group
        self._rank = rank
        self._run = run
        self._order = Order(0, 0)
        self.folder = functools.cache(lambda fold: run if fold is None else FoldRun(run, fold))
        self._node = ray.get_runtime_context().get_node_id()
        self._device = f"{self._node}/{ray.get_gpu_ids()}"
        self._progress_sent_at = 0.0
        self.send_heartbeat()

    def send_heartbeat(self) -> None:
        self.send(Heartbeat(self._node, device=self._device))

    def send_device_error(self, error: BaseException) -> None:
        order = self._order
        spec = self._run.info.spec
        is_large = order.task == "train" and may_need_more_memory(self._run.spec_of(self._run.trial(order.trial)), spec)
        self.send(DeviceError(NodeFault.here(error), self._device, order.name, order.trial, is_large))

    def earlier_device_errors(self) -> int:
        """Return how often a GPU has failed on the present order."""
        return int(ray.get(self._mailboxes.device_errors_of.remote(self._order.name)))

    def send(self, message: object) -> None:
        ray.get(self._mailboxes.send.remote(self._group, message))

    def unfit_nodes(self) -> set[str]:
        return set(ray.get(self._mailboxes.unfit.remote()))

    def next_order(self) -> Order:
        self._order = ray.get(self._mailboxes.receive.remote(f"{self._group}/{self._rank}"))[0]
        return self._order

    def report(self, checkpoint: Checkpoint) -> bool:
        """Send a checkpoint, and return whether the trial goes on, which Tune's scheduler decides."""
        self.send(Answer(self._order.name, checkpoint, self.folder(self._order.fold).address_of(checkpoint.name)))
        return not checkpoint.stop and ray.get(self._mailboxes.receive.remote(f"{self._group}/decision"))[0]

    def on_progress(self, task: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._progress_sent_at > 1:
            named = f"{task} {self._order.name}" if task == "Training" else task
            self._mailboxes.send.remote(self._group, Heartbeat(self._node, (named, done, total), self._device))
            self._progress_sent_at = time.monotonic()

    # The feature cache's exchange between nodes

    @functools.cached_property
    def _shards(self) -> Shards:
        return Shards(self._run.features, ray.get(self._mailboxes.shard_key.remote()))

    def fetch(self, shard: str) -> bytes | None:
        return self._shards.fetch(shard)

    def claim(self, shard: str) -> bool:
        return bool(ray.get(self._mailboxes.claim.remote(shard)))

    def publish(self, shard: str, content: bytes) -> None:
        self._shards.publish(shard, content)


def _work_on_probes(run: RunFolder, order: Order, session: "Session", link: Link) -> None:
    """Every rank helps to encode the audio and its altered copies. The first fits the probes, if that is the order."""
    from raysearch.probes.runner import ProbeInputs, clips_for_probes, copies_for_probes
    from raysearch.search.policy.probe_search import search_probes
    from raysearch.training.probe_inputs import read_words

    features_of = functools.partial(session.features_of, run.probe_spec)
    is_first = ray.train.get_context().get_world_rank() == 0
    if is_first and order.task == "probes":
        inputs = ProbeInputs(features_of, functools.partial(read_words, on_progress=link.on_progress))
        search_probes(run, inputs, link.on_progress, ignore)
    else:
        features_of(clips_for_probes(run))
        features_of(copies_for_probes(run))
    if is_first:
        link.send(Answer(order.name, TrialEnd(reason="epochs")))


def serve(config: dict[str, Any]) -> None:
    """Carry out orders until the workers are ended, or a fault makes this one useless. Each rank runs this."""
    import torch  # here, so that the trial's actor, which imports this module too, stays light

    remote.expect(config["run"])
    run = RunFolder(config["run"])
    context = ray.train.get_context()
    link = Link(config["mailboxes"], config["group"], context.get_world_rank(), run)
    try:
        with gc_paused(freeze=True):
            from raysearch.model.sources.downloads import watching_downloads
            from raysearch.training.deepspeed_engine import DeepSpeedEngine
            from raysearch.training.session import Session

        if config["gpus"]:
            require_usable_gpu()
        user_code.take_over(config["code"])
        for manifest in run.info.spec.data.manifest:
            remote.expect(manifest)
        keep_freed_memory()
        torch.set_num_threads(run.info.spec.resources.cpus_per_worker)
        exchange = link if len(live_node_ids()) > 1 or not run.store.local else None
        session = Session(run.utterances, run.info.labels, DeepSpeedEngine, link.on_progress, exchange)
    except (ImportError, UserError, OSError) as error:  # no trial's settings have been read yet
        return link.send(NodeFault.here(error))
    seconds_until_hung = 60 * run.info.spec.resources.hang_minutes
    with watching_downloads(link.send_heartbeat, seconds_until_hung / 4):
        return _take_orders(run, session, link, f"{ray.util.get_node_ip_address()}/{config['group']}")


def _take_orders(run: RunFolder, session: "Session", link: Link, worker_name: str) -> None:
    from raysearch.training.runner import PreflightRunner, TrialRunner

    alone = ray.train.get_context().get_world_size() == 1
    runner_class = PreflightRunner if run.info.kind == "preflight" else TrialRunner
    runner = functools.cache(lambda fold: runner_class(session, link.folder(fold), link.on_progress, worker_name))

    while True:
        order = link.next_order()
        try:
            if order.task != "train":
                _work_on_probes(run, order, session, link)
            else:
                if not alone:  # ranks cannot fall back together in the middle of a step, so new workers do it
                    session.times_out_of_memory = max(session.times_out_of_memory, link.earlier_device_errors())
                diverged = runner(order.fold).train(order.trial, order.after, link.report)
                if diverged:
                    link.send(Answer(order.name, diverged))
        except Exception as error:
            if is_device_error(error):
                traceback.print_exc()
                return link.send_device_error(error)
            if is_node_fault(error, run, order.trial if order.task == "train" else None, link.unfit_nodes):
                traceback.print_exc()
                return link.send(NodeFault.here(error))
            if is_storage_fault(error):
                return link.send(StorageError(str(error)))
            if is_lost_contact(error, alone):
                raise
            # The other ranks may be waiting for this one. And after most CUDA errors, every later call fails too.
            is_last = not (alone and isinstance(error, UserError))
            link.send(Answer(order.name, TrialEnd(reason="failed", cause=describe(error)), is_last=is_last))
            if is_last:
                raise
            traceback.print_exc()
            session.close()


def keep_freed_memory() -> None:
    """Have glibc keep up to 256 MB of freed memory, in blocks of up to 32 MB.

    By default it hands a step's tensors back to the system, so on a CPU the next step pays again for every page. The
    setting lasts, so use it only in a process that raysearch has started.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_TRIM_THRESHOLD, 256 * 2**20)
        mallopt(_MMAP_THRESHOLD, 32 * 2**20)
