"""Long-lived Ray Train worker groups. Starting one costs far more than a short trial, so trials share them."""

import threading
import time
import uuid
from pathlib import Path

import ray
import ray.train
from ray.train.torch import TorchTrainer

from raysearch.errors import TrainingError
from raysearch.runs.folder import RunFolder
from raysearch.search.board import MAX_DEATHS, Board
from raysearch.search.capacity import concurrent_trials, worker_needs
from raysearch.search.connection import live_nodes
from raysearch.search.rendezvous import NodeBoundTorchConfig
from raysearch.search.worker import describe, serve

SHUTDOWN_SECONDS = 15


def on_this_node() -> dict[str, float]:
    """A resource that pins an actor beside the driver, and takes no CPU from the workers."""
    return {f"node:{ray.util.get_node_ip_address()}": 0.001}


class Pool:
    def __init__(self, run: RunFolder, trials: int, scratch: Path) -> None:
        self._run, self._trials, self._scratch = run, trials, scratch
        self.needs = worker_needs(live_nodes(), run.info.spec.resources)
        self._resources = run.info.spec.resources.model_copy(update={"gpus_per_worker": self.needs["GPU"]})
        self._threads: list[threading.Thread] = []
        self.name = f"raysearch-{uuid.uuid4().hex[:8]}"
        actor = ray.remote(Board).options(name=self.name, num_cpus=0, resources=on_this_node(), max_concurrency=10**5)
        self.board = actor.remote(self._resources.workers_per_trial)

    def grow(self) -> int:
        """Start as many groups as the cluster holds now, and return how many there are."""
        nodes = live_nodes()
        while len(self._threads) < min(concurrent_trials(nodes, self._resources), self._trials):
            group = ray.get(self.board.add_group.remote())
            self._threads.append(threading.Thread(target=self._keep, args=(group,), daemon=True))
            self._threads[-1].start()
        return len(self._threads)

    def lease(self) -> int | None:
        cause, _ = ray.get(self.board.overview.remote())
        if cause:
            raise TrainingError(f"No workers can start. {cause}")
        return ray.get(self.board.lease.remote())

    def activity(self) -> tuple[str, int, int] | None:
        return ray.get(self.board.overview.remote())[1]

    def _keep(self, group: int) -> None:
        try:
            TorchTrainer(
                serve,
                train_loop_config={"board": self.board, "group": group, "run": self._run.location},
                torch_config=NodeBoundTorchConfig(),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=self._resources.workers_per_trial,
                    use_gpu=self.needs["GPU"] > 0,
                    resources_per_worker={kind: need for kind, need in self.needs.items() if need},
                ),
                run_config=ray.train.RunConfig(
                    name=f"{self.name}-{group}",
                    storage_path=str(self._scratch),
                    failure_config=ray.train.FailureConfig(max_failures=MAX_DEATHS * self._trials + 1),
                ),
            ).fit()
        except Exception as error:
            if ray.is_initialized():  # after Ctrl-C there is nobody left to tell
                self.board.retire.remote(group, describe(error))

    def close(self) -> None:
        """Let the workers return by themselves, so that Train gives their placement groups back."""
        ray.get(self.board.close.remote())
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
