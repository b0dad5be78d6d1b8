"""A Tune trial. Tune reuses its actor, which so keeps its workers from one trial to the next.

Tune destroys the actor of a trial that raises. So every fault is a result, whose `stop` names it.
"""

from dataclasses import replace
from typing import Any

import ray
from ray import tune

from raysearch.errors import StorageError, TrainingError
from raysearch.runs.records import TrialEnd
from raysearch.search.policy.orders import Order
from raysearch.search.runtime.capacity import nodes_for_workers, settled
from raysearch.search.runtime.connection import live_node_ids
from raysearch.search.runtime.node_faults import NodeFault, nodes_without_libraries
from raysearch.search.runtime.ray_private import found_no_capacity
from raysearch.search.runtime.worker_group import Halted, Job, Lost, WorkerGroup

MAX_DEATHS = 3  # of its workers, between two evaluations, before a trial fails
POSTPONED, HALTED = "postponed", "halted"
FAULTS: dict[str, type[Exception]] = {"storage failed": StorageError, "no workers": TrainingError}  # end the search


class ResidentTrial(tune.Trainable):
    group_class = WorkerGroup

    def setup(self, config: dict[str, Any], job: Job) -> None:
        self._job = job
        self._group: WorkerGroup | None = None
        self._awaits_decision = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._decide(False)
        self._order = Order(
            new_config["trial"], new_config["after_evaluation"], new_config.get("fold"), new_config.get("task", "train")
        )
        if self._group and self._group.resources != settled(self._job.resources):  # the first GPU has joined
            self.cleanup()
        if self._group and self._group.nodes & self._job.unfit_nodes().keys():
            self.cleanup()
        if self._group:
            self._group.order(self._order)
        return True

    def _decide(self, goes_on: bool) -> None:
        """Tune shows that a trial goes on by asking for its next step, and that it was stopped by a new one."""
        if self._group and self._awaits_decision:
            self._group.decide(goes_on)
        self._awaits_decision = False

    def step(self) -> dict[str, Any]:
        self._decide(True)
        try:
            return self._next_result()
        except Halted:
            return self._without_workers(HALTED)
        except NodeFault as fault:
            return self._elsewhere([fault])
        except StorageError as error:
            return self._without_workers("storage failed", str(error))

    def _elsewhere(self, faults: list[NodeFault]) -> dict[str, Any]:
        ray.get([self._job.mailboxes.exclude.remote(fault) for fault in faults])
        return self._without_workers(POSTPONED)

    def _next_result(self) -> dict[str, Any]:
        deaths: list[set[str]] = []  # the nodes on which each happened
        while True:
            if self._group is None:
                self._group = self.group_class(self._job)
                self._group.order(self._order)
            group = self._group
            try:
                answer = group.answer(self._order)
                break
            except Lost as lost:
                self.cleanup()
                deaths, live = [*deaths, group.nodes], live_node_ids()
                if found_no_capacity(group.error) or not group.nodes <= live:  # other workers may be free sooner
                    return self._without_workers(POSTPONED)
                if not group.nodes and (faults := self._lacking_libraries(group)):
                    return self._elsewhere(faults)
                if sum(nodes <= live for nodes in deaths) >= MAX_DEATHS:  # Ray may notice a lost node late
                    cause = f"{MAX_DEATHS} times at the same place, its workers {lost}"
                    return self._without_workers("failed" if any(deaths) else "no workers", cause)
        if isinstance(found := answer.content, TrialEnd):
            if answer.is_last:
                self.cleanup()
            return {"stop": found.reason, "cause": found.cause}
        self._order, self._awaits_decision = replace(self._order, after=found.evaluation), found.stop is None
        return found.as_json() | {"checkpoint_address": answer.address}

    def _lacking_libraries(self, group: WorkerGroup) -> list[NodeFault]:
        """Ray Train does not say on which node a worker failed to start."""
        return nodes_without_libraries(nodes_for_workers(self._job.resources, group.avoided))

    def _without_workers(self, stop: str, cause: str | None = None) -> dict[str, Any]:
        self.cleanup()
        return {"stop": stop, "cause": cause}

    def cleanup(self) -> None:
        if self._group:
            self._group.close()
        self._group = None
