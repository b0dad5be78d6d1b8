"""How many trials the joined cluster can hold now, and asking its autoscaler for more."""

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
    """Return the resources with `gpus_per_worker` set. Its default is 1 once the cluster has a GPU, else 0."""
    return resources.model_copy(update={"gpus_per_worker": worker_needs(live_nodes(), resources)["GPU"]})


def one_worker(resources: Resources) -> Resources:
    return resources.model_copy(update={"workers_per_trial": 1, "max_concurrent_trials": None})


def slots_now(resources: Resources, unfit: Collection[str] = ()) -> int:
    """Return how many trials fit at once. `unfit` nodes have had a fault of their own, and do not count."""
    return fitting_trials([held for node, held in resources_by_node().items() if node not in unfit], settled(resources))


def nodes_for_workers(resources: Resources, unfit: Collection[str]) -> list[str]:
    """Return the ids of the nodes that can hold a worker, apart from the `unfit` ones."""
    single_worker = settled(one_worker(resources))
    return [
        node
        for node, held in resources_by_node().items()
        if node not in unfit and fitting_trials([held], single_worker)
    ]


def away_from(unfit: Collection[str]) -> dict[str, str] | None:
    """Return a label selector that keeps workers off these nodes."""
    return {_NODE_ID: f"!in({','.join(unfit)})"} if unfit else None


def only_on(node: str) -> dict[str, Any]:
    """Return options that pin a task to a node. With a label selector, it would wait for ever for a lost node."""
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def require_capacity(resources: Resources) -> None:
    """Raise if no trial fits, unless more nodes may come: a launcher runs the cluster, or it is a bare head."""
    live = live_nodes()
    if any(node.get("CPU") for node in live) and not any(_LAUNCHED in node["Labels"] for node in ray.nodes()):
        concurrent_trials(live, resources)


def wanted_capacity(resources: Resources, trials: int, unfit: Collection[str] = ()) -> list[dict[str, float]]:
    """Return the resource bundles to ask the autoscaler for, which hold at most one trial more than fits now.

    The autoscaler does not tell its limits, and ignores a request that goes past them.
    """
    needs = {kind: need for kind, need in worker_needs(live_nodes(), resources).items() if need}
    slots = min(trials, slots_now(resources, unfit) + 1, resources.max_concurrent_trials or trials)
    unusable = 0
    if unfit:  # the autoscaler counts the workers that would fit on these nodes as capacity that it has provided
        single_worker = one_worker(resources)
        unusable = slots_now(single_worker) - slots_now(single_worker, unfit)
    return [needs] * (slots * resources.workers_per_trial + unusable)


def ask_for(bundles: list[dict[str, float]]) -> None:
    """Replace the last request to the autoscaler. A cluster with no autoscaler ignores this."""
    request_resources(bundles=bundles)
