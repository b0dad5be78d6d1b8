"""How many trials a cluster holds at once."""

from collections.abc import Mapping, Sequence

from raysearch.config.sections import Resources
from raysearch.errors import UserError

Node = Mapping[str, float]  # Ray's resources: CPU, GPU


def worker_needs(nodes: Sequence[Node], resources: Resources) -> dict[str, float]:
    """Return the CPUs and GPUs of one worker. By default it takes a GPU if any node has one."""
    gpus = resources.gpus_per_worker
    if gpus is None:
        gpus = int(any(node.get("GPU") for node in nodes))
    return {"CPU": resources.cpus_per_worker, "GPU": gpus}


def _fitting(held: float, need: float) -> int:
    """Return how many workers a resource holds. A fraction cannot span GPUs: two hold four of 0.4, not five."""
    return int(held // need) if need >= 1 else int(held) * int(1 / need + 1e-9)


def fitting_trials(nodes: Sequence[Node], resources: Resources) -> int:
    """Return how many trials fit at once. A trial may span nodes, but each worker must fit on one."""
    needs = worker_needs(nodes, resources)
    workers = 0
    for node in nodes:
        workers += min(_fitting(node.get(kind, 0), need) for kind, need in needs.items() if need)
    trials = workers // resources.workers_per_trial
    return min(trials, resources.max_concurrent_trials or trials)


def concurrent_trials(nodes: Sequence[Node], resources: Resources) -> int:
    """Return how many trials fit at once. If none does, raise a `UserError` that shows the arithmetic."""
    if trials := fitting_trials(nodes, resources):
        return trials
    needs = worker_needs(nodes, resources)
    count = resources.workers_per_trial
    asked = " and ".join(f"{count} x {need:g} = {count * need:g} {kind}" for kind, need in needs.items() if need)
    held = " and ".join(f"{sum(node.get(kind, 0) for node in nodes):g} {kind}" for kind in needs)
    raise UserError(
        f"One trial needs {asked}, but the cluster has {held} on {len(nodes)} node(s). "
        "Lower resources.workers_per_trial, resources.cpus_per_worker or resources.gpus_per_worker."
    )
