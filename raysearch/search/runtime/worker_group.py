"""A trial's Ray Train workers. Starting them costs far more than a short trial, so one group runs many trials."""

import os
import threading
import time
import uuid
from dataclasses import dataclass
from typing import Any

import ray
import ray.train

from raysearch.config.sections import Resources
from raysearch.search.policy.orders import Order
from raysearch.search.runtime.capacity import away_from, settled
from raysearch.search.runtime.mailboxes import Answer, Heartbeat
from raysearch.search.runtime.node_faults import NodeFault, describe
from raysearch.search.runtime.ray_private import ControllerHandover, LeanTrainer, abort
from raysearch.search.runtime.rendezvous import NodeBoundConfig
from raysearch.search.runtime.worker import serve

SHUTDOWN_SECONDS = 20


@dataclass(frozen=True)
class Job:
    """What is the same for all trials of a search."""

    run: str
    resources: Resources
    mailboxes: Any
    scratch: str
    has_dashboard: bool
    code: dict[str, str]  # the user's, with the folder that each was found in

    def unfit_nodes(self) -> dict[str, NodeFault]:
        return dict(ray.get(self.mailboxes.unfit.remote()))


class Lost(Exception):
    """The workers are gone, or as good as gone. The message says how."""


class Halted(Exception):
    """The search is ending."""


class WorkerGroup:
    """The workers of one slot, from their start to their end. Ray Train runs them from a background thread."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._name = uuid.uuid4().hex[:8]
        self.resources = settled(job.resources)
        self.avoided = set(job.unfit_nodes())
        self.nodes: set[str] = set()  # of the workers that have been heard from
        self.error: Exception | None = None  # that Ray Train ended with
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        job = self._job
        resources = self.resources
        box = f"{self._name}/controller"
        needs = {"CPU": resources.cpus_per_worker, "GPU": resources.gpus_per_worker}
        os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")  # a process whose notice nothing would read
        try:
            LeanTrainer(
                serve,
                has_dashboard=job.has_dashboard,
                train_loop_config={
                    "mailboxes": job.mailboxes,
                    "group": self._name,
                    "run": job.run,
                    "code": job.code,
                    "gpus": needs["GPU"],
                },
                backend_config=NodeBoundConfig(),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=resources.workers_per_trial,
                    use_gpu=bool(needs["GPU"]),
                    resources_per_worker={kind: need for kind, need in needs.items() if need},
                    label_selector=away_from(self.avoided),
                ),
                run_config=ray.train.RunConfig(
                    name=self._name,
                    storage_path=job.scratch,
                    failure_config=ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
                    callbacks=[ControllerHandover(lambda actor: job.mailboxes.send.remote(box, actor))],
                ),
            ).fit()
        except Exception as error:
            self.error = error

    def order(self, order: Order) -> None:
        """Send an order to each rank. A rank that waited in a broadcast would die at the process group's time-out."""
        for rank in range(self._job.resources.workers_per_trial):
            self._job.mailboxes.send.remote(f"{self._name}/{rank}", order)

    def decide(self, goes_on: bool) -> None:
        """Tell the workers whether their trial goes on. They wait for this after each checkpoint but the last."""
        self._job.mailboxes.send.remote(f"{self._name}/decision", goes_on)

    def answer(self, order: Order) -> Answer:
        """Wait for the workers' next answer to `order`.

        Raises `Lost` if they die or hang, `Halted` if the search is ending, and any fault that a worker sends.
        """
        heard = time.monotonic()
        while True:
            is_alive = self._thread.is_alive()
            message, halted = ray.get(self._job.mailboxes.receive.remote(self._name, 1))
            if isinstance(message, Answer) and message.order == order.name:  # a stopped trial may still answer
                return message
            if isinstance(message, Exception):
                raise message
            if halted:
                raise Halted
            if isinstance(message, Heartbeat):
                heard = time.monotonic()
                self.nodes.add(message.node)
            elif message is None and not is_alive:
                if self.nodes:
                    raise Lost("died. If memory ran out, set a low resources.micro_batch_size.")
                raise Lost(f"did not start. {describe(self.error or Exception())}")
            elif self.nodes and time.monotonic() - heard > 60 * self._job.resources.hang_minutes:
                raise Lost("hung. If they were only slow, raise resources.hang_minutes.")

    def close(self) -> None:
        controller = None
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        while self._thread.is_alive() and time.monotonic() < deadline:
            if not controller:
                controller = ray.get(self._job.mailboxes.receive.remote(f"{self._name}/controller", 0.1))[0]
            if controller:
                abort(controller)
            self._thread.join(0.2)
        if controller and self._thread.is_alive():  # it is still waiting for capacity on the cluster
            ray.kill(controller)
