"""The trial queue, as Tune's searcher and scheduler.

Ray's own `OptunaSearch` passes on only a trial's last result, refuses grids, and cannot take history back into a
conditional space. Its schedulers take a single metric.
"""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raysearch.errors import TrainingError
from raysearch.fairness.metrics import Observed
from raysearch.runs.records import Checkpoint, TrialEnd
from raysearch.search.policy.orders import Task
from raysearch.search.policy.trial_queue import TrialQueue
from raysearch.search.runtime.monitor import Monitor
from raysearch.search.runtime.trainable import FAULTS, HALTED, POSTPONED


class QueueSearcher(Searcher):
    """Gives Tune the queue's next order whenever a slot is free."""

    def __init__(self, trial_queue: TrialQueue, monitor: Monitor) -> None:
        super().__init__()
        self._trial_queue = trial_queue
        self._monitor = monitor
        self._running = 0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher, and nothing ever loads that

    def save(self, checkpoint_path: str) -> None:
        """The run folder already has everything."""

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        """Return the config of a new Tune trial, None if Tune is to ask again later, or `FINISHED`."""
        if self._monitor.halted:
            return str(Searcher.FINISHED)
        if self._running >= self._monitor.slots:  # so a trial is sampled from the latest results
            return None
        try:
            order = self._trial_queue.next_order()
        except OSError as error:
            self._monitor.halt(error)
            return None
        if order is None:
            return None if self._running else str(Searcher.FINISHED)
        self._running += 1
        order_config: dict[str, Any] = {"trial": order.trial, "after_evaluation": order.after, "name": order.name}
        if order.task != "train":
            return order_config | {"task": order.task}
        if order.fold is not None:
            order_config["fold"] = order.fold
        return self._trial_queue.search_state.trials[order.trial].settings | order_config

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._running -= 1
        if error:
            self._monitor.halt(TrainingError("Tune lost the actor of a trial. The run's logs/search.log says how."))


class QueueScheduler(FIFOScheduler):
    """Passes each result to the queue, and tells Tune whether its trial goes on."""

    def __init__(self, trial_queue: TrialQueue, monitor: Monitor) -> None:
        super().__init__()
        self._trial_queue = trial_queue
        self._monitor = monitor
        self._new: list[Trial] = []

    def __getstate__(self) -> dict[str, Any]:
        return {}  # as for the searcher

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._new.append(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Choose the newest pending trial, which then gets the actor that has just come free.

        If that actor went to a trial whose own actor is still starting, Tune would cancel that start and begin another,
        for ever. FIFO's own choice would also go through every trial there has been, at each turn of Tune's loop.
        """
        self._new = [trial for trial in self._new if trial.status == Trial.PENDING]
        return self._new[-1] if self._new else None

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        trial_queue = self._trial_queue
        number = trial.config["trial"]
        fold = trial.config.get("fold")
        stop = result["stop"]
        try:
            if task := trial.config.get("task"):
                self._on_probe_result(task, stop, result["cause"])
            elif "checkpoint" in result:
                observed = {name: result[f"observed/{name}"] for name in Observed.model_fields}  # Tune has flattened it
                if trial_queue.goes_on_after(Checkpoint.model_validate(result | {"observed": observed}), fold):
                    return str(self.CONTINUE)
            elif stop == POSTPONED:
                trial_queue.postpone(number, fold)
                self._monitor.count_slots()  # now, or the trial would wait for capacity that has just been lost
            elif stop in FAULTS:
                self._monitor.halt(FAULTS[stop](result["cause"]))
            elif stop != HALTED:
                trial_queue.end(number, TrialEnd(reason=stop, cause=result["cause"]), fold)
        except OSError as error:
            self._monitor.halt(error)
        return str(self.STOP)

    def _on_probe_result(self, task: Task, stop: str, cause: str | None) -> None:
        if stop == POSTPONED:
            self._trial_queue.probes.postpone(task)
            self._monitor.count_slots()
        elif stop in FAULTS:
            self._monitor.halt(FAULTS[stop](cause))
        elif cause:
            self._monitor.halt(TrainingError(f"The probes could not be fitted: {cause}"))
        elif stop != HALTED:
            self._trial_queue.end_probe_order(task)
