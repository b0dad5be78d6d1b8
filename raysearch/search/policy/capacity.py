"""How many trials a cluster holds at once."""

from collections.abc import Mapping, Sequence

from raysearch.config.sections import Resources
from raysearch.errors import UserError

Node = Mapping[str, float]  # Ray's resources: CPU, GPU


def worker_needs(nodes: Sequence[Node], resources: Resources) -> dict[str, float]:
    gpus = resources.gpus_per_worker
    return {
        "CPU": resources.cpus_per_worker,
        "GPU": int(any(n.get("GPU") for n in nodes)) if gpus is None else gpus,
    }


def _fitting(held: float, need: float) -> int:
    """A fraction must fit on one GPU: two of them hold four workers of 0.4, not five."""
    return int(held // need) if need >= 1 else int(held) * int(1 / need + 1e-9)


def fitting_trials(nodes: Sequence[Node], resources: Resources) -> int:
    """A trial may span nodes, but each worker must fit on one."""
    needs = worker_needs(nodes, resources)
    workers = sum(min(_fitting(node.get(kind, 0), need) for kind, need in needs.items() if need) for node in nodes)
    trials = workers // resources.workers_per_trial
    return min(trials, resources.max_concurrent_trials or trials)


def concurrent_trials(nodes: Sequence[Node], resources: Resources) -> int:
    """At least one, or it raises with the sum."""
    if trials := fitting_trials(nodes, resources):
        return trials
    needs, count = worker_needs(nodes, resources), resources.workers_per_trial
    asked = " and ".join(f"{count} x {need:g} = {count * need:g} {kind}" for kind, need in needs.items() if need)
    held = " and ".join(f"{sum(node.get(kind, 0) for node in nodes):g} {kind}" for kind in needs)
    raise UserError(
        f"One trial needs {asked}, but the cluster has {held} on {len(nodes)} node(s). "
        "Lower resources.workers_per_trial, resources.cpus_per_worker or resources.gpus_per_worker."
    )
