"""Long-lived Ray Train worker groups. Starting one costs far more than a short trial, so trials share them."""

import contextlib
import threading
import time
import uuid
from pathlib import Path

import ray
import ray.train

from raysearch.errors import TrainingError, UserError
from raysearch.runs.folder import RunFolder
from raysearch.search.policy.capacity import concurrent_trials, worker_needs
from raysearch.search.runtime.board import Board
from raysearch.search.runtime.connection import live_node_ids, live_nodes
from raysearch.search.runtime.rendezvous import NodeBoundTorchConfig
from raysearch.search.runtime.trainer import Introduction, ResidentTrainer
from raysearch.search.runtime.worker import describe, serve

SHUTDOWN_SECONDS = 15
_FAILURES = 3  # of one trainer. If its workers never came up in all of those, the slot is given up


def on_this_node() -> dict[str, float]:
    """A resource that pins an actor beside the driver, and takes no CPU from the workers."""
    return {f"node:{ray.util.get_node_ip_address()}": 0.0001}


class Pool:
    def __init__(self, run: RunFolder, trials: int, scratch: Path) -> None:
        self._run, self._trials, self._scratch = run, trials, scratch
        self.needs = worker_needs(live_nodes(), run.info.spec.resources)
        self._resources = run.info.spec.resources.model_copy(update={"gpus_per_worker": self.needs["GPU"]})
        self._held = self._capacity()
        self._threads: list[threading.Thread] = []
        self._given_up: list[str] = []
        self.closed = False
        self.name = f"raysearch-{uuid.uuid4().hex[:8]}"
        actor = ray.remote(Board).options(name=self.name, num_cpus=0, resources=on_this_node(), max_concurrency=10**5)
        self.board = actor.remote(self._resources.workers_per_trial)

    def _capacity(self) -> int:
        return min(concurrent_trials(live_nodes(), self._resources), self._trials)

    @property
    def slots(self) -> int:
        """How many trials can run at once. With none, one waits for nodes to come back."""
        return max(min(self._held, len(self._threads) - len(self._given_up)), 1)

    def tend(self) -> None:
        """Use nodes that have joined, and take trials away from workers that are lost or hung."""
        try:
            self._held = self._capacity()
        except UserError:
            self._held = 0
        while len(self._threads) < self._held and not self.closed:
            self._threads.append(threading.Thread(target=self._keep, args=(len(self._threads),), daemon=True))
            self._threads[-1].start()
        for actor in ray.get(self.board.sweep.remote(live_node_ids(), 60 * self._resources.hang_minutes)):
            ray.kill(actor)
        if len(self._given_up) == len(self._threads):
            self.halt(TrainingError(f"No workers can start. {self._given_up[0]}"))

    def _keep(self, slot: int) -> None:
        with contextlib.suppress(ray.exceptions.RayError):  # with the board gone, there is nobody left to tell
            while not self.closed:
                starts = ray.get(self.board.starts.remote(slot))
                try:
                    self._run_workers(slot)
                    if ray.get(self.board.is_closed.remote()):
                        return
                except Exception as error:
                    if not self.closed and ray.get(self.board.starts.remote(slot)) == starts:
                        self._given_up.append(describe(error))
                        return

    def _run_workers(self, slot: int) -> None:
        ResidentTrainer(
            serve,
            train_loop_config={"board": self.board, "slot": slot, "run": self._run.location},
            torch_config=NodeBoundTorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=self._resources.workers_per_trial,
                use_gpu=self.needs["GPU"] > 0,
                resources_per_worker={kind: need for kind, need in self.needs.items() if need},
            ),
            run_config=ray.train.RunConfig(
                name=f"{self.name}-{slot}-{uuid.uuid4().hex[:4]}",
                storage_path=str(self._scratch),
                failure_config=ray.train.FailureConfig(max_failures=_FAILURES),
                callbacks=[Introduction(self.board, slot)],
            ),
        ).fit()

    def halt(self, fault: Exception | None = None) -> None:
        self.closed = True
        ray.get(self.board.close.remote(fault))

    def close(self) -> None:
        """Give the placement groups back. A thread that is still inside Ray at its shutdown would end the process."""
        began = time.monotonic()
        self.halt()
        while any(thread.is_alive() for thread in self._threads) and time.monotonic() - began < SHUTDOWN_SECONDS:
            for controller in ray.get(self.board.controllers.remote()):
                if time.monotonic() - began < SHUTDOWN_SECONDS / 3:
                    controller.abort.remote()
                else:  # it is waiting for workers to start
                    ray.kill(controller)
            time.sleep(0.2)
