"""The actor of a Tune trial. Tune reuses it, so it keeps its workers from one trial to the next.

Tune destroys the actor of a trial that raises. So every fault is returned as a result, whose `stop` names it.
"""

from dataclasses import replace
from typing import Any

import ray
from ray import tune

from raysearch.errors import StorageError, TrainingError
from raysearch.runs.records import TrialEnd
from raysearch.search.policy.orders import Order
from raysearch.search.runtime.capacity import settled
from raysearch.search.runtime.device_errors import MAX_IN_A_ROW, DeviceError
from raysearch.search.runtime.mailboxes import Answer
from raysearch.search.runtime.node_faults import NodeFault
from raysearch.search.runtime.ray_private import found_no_capacity
from raysearch.search.runtime.retries import MAX_DEATHS, Retries
from raysearch.search.runtime.worker_group import Halted, Job, Lost, WorkerGroup

# The values of a result's `stop` that do not end its trial.
POSTPONED = "postponed"  # the trial goes back into the queue
HALTED = "halted"  # the search is ending, and the trial goes on when it resumes
FAULTS: dict[str, type[Exception]] = {"storage failed": StorageError, "no workers": TrainingError}  # end the search


class ResidentTrial(tune.Trainable):
    """Passes each order to a group of workers, and returns each of their answers as one step's result."""

    group_class = WorkerGroup

    def setup(self, config: dict[str, Any], job: Job) -> None:
        self._job = job
        self._group: WorkerGroup | None = None
        self._awaits_decision = False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._decide(False)
        self._order = Order(
            trial=new_config["trial"],
            after=new_config["after_evaluation"],
            fold=new_config.get("fold"),
            task=new_config.get("task", "train"),
        )
        if self._group and self._group.resources != settled(self._job.resources):  # the first GPU has joined
            self.cleanup()
        if self._group and self._group.nodes & self._job.unfit_nodes().keys():
            self.cleanup()
        if self._group:
            self._group.order(self._order)
        return True

    def _decide(self, goes_on: bool) -> None:
        """Tell workers that wait after a checkpoint whether their trial goes on.

        Tune shows that a trial goes on by asking for its next step, and that it was stopped by giving a new trial.
        """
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
        except DeviceError as error:
            return self._after_device_error(error)
        except StorageError as error:
            return self._without_workers("storage failed", str(error))

    def _after_device_error(self, error: DeviceError) -> dict[str, Any]:
        blamed = ray.get(self._job.mailboxes.blame.remote(error))
        cause = error.fault.cause
        if blamed == "trial":
            return self._without_workers("failed", cause)
        if blamed == "node":
            advice = "It may be occupied, broken or too small for the model."
            cause = f"One of its GPUs failed {MAX_IN_A_ROW} times in a row. {advice} {cause}"
            return self._elsewhere([replace(error.fault, cause=cause)])
        return self._without_workers(POSTPONED)

    def _elsewhere(self, faults: list[NodeFault]) -> dict[str, Any]:
        """Exclude these nodes from the search, and put the trial back into the queue."""
        ray.get([self._job.mailboxes.exclude.remote(fault) for fault in faults])
        return self._without_workers(POSTPONED)

    def _next_result(self) -> dict[str, Any]:
        """Wait for the workers' next answer, and start new workers for as long as `Retries` says so."""
        retries = Retries(self._job.resources)
        while True:
            if self._group is None:
                self._group = self.group_class(self._job)
                self._group.order(self._order)
            group = self._group
            try:
                answer = group.answer(self._order)
            except Lost as lost:
                self.cleanup()
                decision = retries.after_death(group.avoided, group.nodes, found_no_capacity(group.error))
                if decision.action == "reschedule":
                    return self._without_workers(POSTPONED)
                if decision.action == "exclude_nodes":
                    return self._elsewhere(decision.faults)
                if decision.action == "give_up":
                    # Workers that never started had not read the trial's settings, so no other trial would fare better.
                    stop = "failed" if retries.has_heard_from_workers else "no workers"
                    return self._without_workers(stop, f"{MAX_DEATHS} times at the same place, its workers {lost}")
            else:
                return self._result_of(answer)

    def _result_of(self, answer: Answer) -> dict[str, Any]:
        if isinstance(answer.content, TrialEnd):
            if answer.is_last:
                self.cleanup()
            return {"stop": answer.content.reason, "cause": answer.content.cause}
        checkpoint = answer.content
        self._order = replace(self._order, after=checkpoint.evaluation)
        self._awaits_decision = checkpoint.stop is None
        return checkpoint.as_json() | {"checkpoint_address": answer.address}

    def _without_workers(self, stop: str, cause: str | None = None) -> dict[str, Any]:
        """End the workers, and return a result that has no checkpoint."""
        self.cleanup()
        return {"stop": stop, "cause": cause}

    def cleanup(self) -> None:
        if self._group:
            self._group.close()
        self._group = None
