"""The room that the joined cluster has for trials now, and asking its autoscaler for more."""

import ray
from ray.autoscaler.sdk import request_resources

from raysearch.config.sections import Resources
from raysearch.search.policy.capacity import concurrent_trials, fitting_trials, worker_needs
from raysearch.search.runtime.connection import live_nodes

_LAUNCHED = "ray.io/node-group"  # a label of the nodes that KubeRay or Ray's cluster launcher starts


def settled(resources: Resources) -> Resources:
    """An unset `gpus_per_worker` is 1 from when the cluster has a GPU."""
    return resources.model_copy(update={"gpus_per_worker": worker_needs(live_nodes(), resources)["GPU"]})


def slots_now(resources: Resources) -> int:
    return fitting_trials(live_nodes(), resources)


def require_room(resources: Resources) -> None:
    """Raises if no trial fits, unless more nodes may come: a launcher runs the cluster, or it is only a bare head."""
    live = live_nodes()
    if any(node.get("CPU") for node in live) and not any(_LAUNCHED in node["Labels"] for node in ray.nodes()):
        concurrent_trials(live, resources)


def wanted_room(resources: Resources, trials: int) -> list[dict[str, float]]:
    """For one trial more than fits. The autoscaler keeps its limits to itself, and ignores a request past them."""
    needs = {kind: need for kind, need in worker_needs(live_nodes(), resources).items() if need}
    slots = min(trials, slots_now(resources) + 1, resources.max_concurrent_trials or trials)
    return [needs] * (slots * resources.workers_per_trial)


def ask_for(room: list[dict[str, float]]) -> None:
    """It replaces the last request. A cluster with no autoscaler ignores it."""
    request_resources(bundles=room)
