"""One process with a worker's resources, for work with a run's model outside a search."""

import logging
import os
import time
from collections.abc import Callable
from typing import Any

import ray

from raysearch import user_code
from raysearch.config.sections import Resources
from raysearch.errors import TrainingError, UserError
from raysearch.progress import OnProgress
from raysearch.search.runtime.capacity import (
    ask_for,
    away_from,
    one_worker,
    require_capacity,
    settled,
    slots_now,
    wanted_capacity,
)
from raysearch.search.runtime.node_faults import NodeFault, is_node_fault_for_run_model, require_usable_gpu
from raysearch.search.runtime.retries import Retries

_WAITING = "Waiting for a worker on the cluster"


class _Actor:
    """The worker's process on the cluster."""

    def __init__(self, make_state: Callable[[OnProgress], Any], resources: Resources) -> None:
        self._state = make_state(self._note)
        self._resources = resources
        self._progress: dict[str, tuple[str, int, int]] = {}
        if not resources.gpus_per_worker:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the node's GPUs may be other workers'

    def _note(self, task: str, done: int, total: int) -> None:
        self._progress[task] = (task, done, total)

    def progress(self) -> list[tuple[str, int, int]]:
        return [self._progress.pop(task) for task in list(self._progress)]

    def call(self, code: dict[str, str], work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Do the work. An error that is meant for the user is returned, since Ray would wrap it in a traceback."""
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
            return NodeFault.here(error) if is_node_fault_for_run_model(error) else error


class LoneWorker:
    """A worker on a cluster that is already joined. It keeps what `make_state` returns between calls."""

    def __init__(self, make_state: Callable[[OnProgress], Any], resources: Resources, on_progress: OnProgress) -> None:
        self._make_state = make_state
        self._resources = one_worker(resources)
        self._on_progress = on_progress
        self._actor: Any = None
        self._unfit: dict[str, NodeFault] = {}

    def call(self, code: dict[str, str], work: Callable[..., Any], *arguments: Any) -> Any:
        """Return `work(state, *arguments)`, from another node if the first cannot do it. `code` is the user's."""
        retries = Retries(self._resources)
        while True:
            try:
                answer = self._awaited(self._started().call.remote(code, work, arguments))
            except ray.exceptions.RayActorError as error:
                decision = retries.after_death(avoided=self._unfit)
                if decision.action == "give_up":
                    raise TrainingError(f"The worker on the cluster died {retries.deaths} times. {error}") from None
                faults = decision.faults
            except ray.exceptions.RayTaskError as error:
                raise TrainingError(f"The worker on the cluster failed. {error}") from None
            else:
                if not isinstance(answer, Exception):
                    return answer
                if not isinstance(answer, NodeFault):
                    raise answer
                faults = [answer]
            self.close()
            self._exclude(faults)

    def _exclude(self, faults: list[NodeFault]) -> None:
        self._unfit |= {fault.node: fault for fault in faults}
        if faults and not slots_now(self._resources, self._unfit):
            raise UserError("\n".join(["No node of the cluster is left to try.", *map(str, self._unfit.values())]))
        for fault in faults:
            logging.getLogger(__name__).warning(f"Warning: {fault}\nAnother node takes over.")

    def _started(self) -> Any:
        """Return the actor, which is started first if there is none."""
        if self._actor is not None:
            return self._actor
        if not slots_now(self._resources):  # only a node that has capacity tells whether there will be a GPU
            self._wait_for_capacity()
        resources = settled(self._resources)
        actor_class = ray.remote(_Actor).options(
            num_cpus=resources.cpus_per_worker,
            num_gpus=resources.gpus_per_worker,
            label_selector=away_from(self._unfit),
            max_concurrency=2,  # so that it can report its progress during a call
        )
        self._actor = actor_class.remote(self._make_state, resources)
        first_reply = self._actor.progress.remote()
        while not ray.wait([first_reply], timeout=1)[0]:
            self._on_progress(_WAITING, 0, 1)
        self._on_progress(_WAITING, 1, 1)
        return self._actor

    def _wait_for_capacity(self) -> None:
        require_capacity(self._resources)
        ask_for(wanted_capacity(self._resources, 1))
        try:
            while not slots_now(self._resources):
                self._on_progress(_WAITING, 0, 1)
                time.sleep(1)
        finally:
            ask_for([])

    def _awaited(self, answer: Any) -> Any:
        """Wait for a call's result, and pass on the actor's progress meanwhile."""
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
