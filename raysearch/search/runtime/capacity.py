"""The room that the joined cluster has for trials now, and asking its autoscaler for more."""

from collections.abc import Collection
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raysearch.config.sections import Resources
from raysearch.search.policy.capacity import concurrent_trials, fitting_trials, worker_needs
from raysearch.search.runtime.connection import live_nodes, resources_by_node

_LAUNCHED = "ray.io/node-group"  # a label of the nodes that KubeRay or Ray's cluster launcher starts
_NODE_ID = "ray.io/node-id"  # a label of every node


def settled(resources: Resources) -> Resources:
    """An unset `gpus_per_worker` is 1 from when the cluster has a GPU."""
    return resources.model_copy(update={"gpus_per_worker": worker_needs(live_nodes(), resources)["GPU"]})


def one_worker(resources: Resources) -> Resources:
    return resources.model_copy(update={"workers_per_trial": 1, "max_concurrent_trials": None})


def slots_now(resources: Resources, unfit: Collection[str] = ()) -> int:
    """`unfit` nodes have had a fault of their own, and get no more workers."""
    return fitting_trials([held for node, held in resources_by_node().items() if node not in unfit], settled(resources))


def nodes_for_workers(resources: Resources, unfit: Collection[str]) -> list[str]:
    one = settled(one_worker(resources))
    return [node for node, held in resources_by_node().items() if node not in unfit and fitting_trials([held], one)]


def away_from(unfit: Collection[str]) -> dict[str, str] | None:
    """A label selector."""
    return {_NODE_ID: f"!in({','.join(unfit)})"} if unfit else None


def only_on(node: str) -> dict[str, Any]:
    """A task's options. With a label selector, it would wait for ever for a node that has gone."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def require_capacity(resources: Resources) -> None:
    """Raises if no trial fits, unless more nodes may come: a launcher runs the cluster, or it is only a bare head."""
    live = live_nodes()
    if any(node.get("CPU") for node in live) and not any(_LAUNCHED in node["Labels"] for node in ray.nodes()):
        concurrent_trials(live, resources)


def wanted_capacity(resources: Resources, trials: int, unfit: Collection[str] = ()) -> list[dict[str, float]]:
    """For one trial more than fits. The autoscaler keeps its limits to itself, and ignores a request past them."""
    needs = {kind: need for kind, need in worker_needs(live_nodes(), resources).items() if need}
    slots = min(trials, slots_now(resources, unfit) + 1, resources.max_concurrent_trials or trials)
    one = one_worker(resources)
    unusable = slots_now(one) - slots_now(one, unfit) if unfit else 0  # which the autoscaler counts as room
    return [needs] * (slots * resources.workers_per_trial + unusable)


def ask_for(room: list[dict[str, float]]) -> None:
    """It replaces the last request. A cluster with no autoscaler ignores it."""
    request_resources(bundles=room)
