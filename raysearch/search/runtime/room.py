"""The room that the joined cluster has for trials now, and the room that its autoscaler can add."""

from ray.autoscaler.sdk import request_resources

from raysearch.config.sections import Resources
from raysearch.search.policy.capacity import concurrent_trials, fitting_trials, worker_needs
from raysearch.search.runtime.connection import live_nodes
from raysearch.search.runtime.ray_private import scalable_nodes


def settled(resources: Resources) -> Resources:
    """An unset `gpus_per_worker` is 1 from when the cluster has a GPU, or could start one."""
    gpus = worker_needs([*live_nodes(), *scalable_nodes()], resources)["GPU"]
    return resources.model_copy(update={"gpus_per_worker": gpus})


def slots_now(resources: Resources) -> int:
    return fitting_trials(live_nodes(), settled(resources))


def most_slots(resources: Resources) -> int:
    """Raises if no trial will ever fit. A head with no CPUs of its own is taken to be waiting for its workers."""
    live, possible, resources = live_nodes(), scalable_nodes(), settled(resources)
    if not possible and not any(node.get("CPU") for node in live):
        return resources.max_concurrent_trials or 1
    return max(fitting_trials(live, resources), fitting_trials(possible, resources)) or concurrent_trials(
        possible or live, resources
    )


def ask_for_slots(resources: Resources, slots: int) -> None:
    """It replaces the last request. A cluster with no autoscaler ignores it."""
    needs = {kind: need for kind, need in worker_needs([], settled(resources)).items() if need}
    request_resources(bundles=[needs] * (slots * resources.workers_per_trial))
