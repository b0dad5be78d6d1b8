"""One process with a worker's resources, for work with a run's model outside a search."""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

import ray

from raysearch import user_code
from raysearch.config.sections import Resources
from raysearch.errors import ModelUnavailable, TrainingError, UserError
from raysearch.features.decoded import ClipUnavailable
from raysearch.progress import OnProgress
from raysearch.search.runtime.capacity import (
    ask_for,
    away_from,
    nodes_for_workers,
    one_worker,
    require_capacity,
    settled,
    slots_now,
    wanted_capacity,
)
from raysearch.search.runtime.node_faults import NodeFault, is_cache_fault, nodes_without_libraries, require_usable_gpu

_ATTEMPTS = 3  # if the worker dies
_WAITING = ("Waiting for a worker on the cluster", 0, 1)


class _Actor:
    def __init__(self, make_state: Callable[[OnProgress], Any], resources: Resources) -> None:
        self._state, self._resources = make_state(self._note), resources
        self._progress: dict[str, tuple[str, int, int]] = {}
        if not resources.gpus_per_worker:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the node's GPUs may be other workers'

    def _note(self, task: str, done: int, total: int) -> None:
        self._progress[task] = (task, done, total)

    def progress(self) -> list[tuple[str, int, int]]:
        return [self._progress.pop(task) for task in list(self._progress)]

    def call(self, code: dict[str, str], work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """What is meant for the user is returned, since Ray would wrap it in a traceback."""
        try:
            import torch

            if self._resources.gpus_per_worker:
                require_usable_gpu()
            user_code.take_over(code)
        except (ImportError, UserError) as error:
            return NodeFault.here(error)
        torch.set_num_threads(self._resources.cpus_per_worker)
        try:
            return work(self._state, *arguments)
        except (ImportError, UserError, TrainingError, OSError) as error:
            is_nodes = isinstance(error, ImportError | ModelUnavailable | ClipUnavailable) or is_cache_fault(error)
            return NodeFault.here(error) if is_nodes else error


class LoneWorker:
    """On a cluster that is already joined. It holds what `make_state` gives from one call to the next."""

    def __init__(self, make_state: Callable[[OnProgress], Any], resources: Resources, on_progress: OnProgress) -> None:
        self._make_state, self._resources, self._on_progress = make_state, one_worker(resources), on_progress
        self._actor: Any = None
        self._unfit: dict[str, NodeFault] = {}

    def call(self, code: dict[str, str], work: Callable[..., Any], *arguments: Any) -> Any:
        """`work(state, *arguments)`, on another node if the first cannot do it. `code` is the user's own."""
        deaths = 0
        while True:
            try:
                found = self._awaited(self._started().call.remote(code, work, arguments))
            except ray.exceptions.RayActorError as error:
                faults, deaths = nodes_without_libraries(nodes_for_workers(self._resources, self._unfit)), deaths + 1
                if not faults and deaths >= _ATTEMPTS:
                    raise TrainingError(f"The worker on the cluster died {deaths} times. {error}") from None
            except ray.exceptions.RayTaskError as error:
                raise TrainingError(f"The worker on the cluster failed. {error}") from None
            else:
                if not isinstance(found, Exception):
                    return found
                if not isinstance(found, NodeFault):
                    raise found
                faults = [found]
            self.close()
            self._exclude(faults)

    def _exclude(self, faults: list[NodeFault]) -> None:
        self._unfit |= {fault.node: fault for fault in faults}
        if faults and not slots_now(self._resources, self._unfit):
            raise UserError("\n".join(["No node of the cluster is left to try.", *map(str, self._unfit.values())]))
        for fault in faults:
            logging.getLogger(__name__).warning(f"Warning: {fault}\nAnother node takes over.")

    def _started(self) -> Any:
        if self._actor is None:
            if not slots_now(self._resources):  # only a node that has room tells whether there will be a GPU
                require_capacity(self._resources)
                ask_for(wanted_capacity(self._resources, 1))
                try:
                    while not slots_now(self._resources):
                        self._on_progress(*_WAITING)
                        time.sleep(1)
                finally:
                    ask_for([])
            own = settled(self._resources)
            needs = {"num_cpus": own.cpus_per_worker, "num_gpus": own.gpus_per_worker}
            kind = ray.remote(_Actor).options(**needs, label_selector=away_from(self._unfit), max_concurrency=2)
            self._actor = kind.remote(self._make_state, own)
            is_up = self._actor.progress.remote()
            while not ray.wait([is_up], timeout=1)[0]:
                self._on_progress(*_WAITING)
            self._on_progress(_WAITING[0], 1, 1)
        return self._actor

    def _awaited(self, answer: Any) -> Any:
        while True:
            is_done = ray.wait([answer], timeout=0.5)[0]
            for progress in ray.get(self._actor.progress.remote()):
                self._on_progress(*progress)
            if is_done:
                return ray.get(answer)

    def close(self) -> None:
        if self._actor is not None:
            ray.kill(self._actor)
        self._actor = None
