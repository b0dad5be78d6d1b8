"""What to do when workers die. A search's trials and a lone worker both decide that here.

Workers are started again until they have died `MAX_DEATHS` times at the same piece of work. They are not to blame if
the cluster had no capacity for them, if their node has gone, or if a node lacks a library. A worker that lives to see
an error reports it instead, and `node_faults` then tells whether its node is at fault.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from raysearch.config.sections import Resources
from raysearch.search.runtime.capacity import nodes_for_workers
from raysearch.search.runtime.connection import live_node_ids
from raysearch.search.runtime.node_faults import NodeFault, nodes_without_libraries

MAX_DEATHS = 3

# The actor of a Tune trial cannot start itself again, so Tune does that, as often as workers would be restarted.
MAX_RESTARTS = MAX_DEATHS - 1


@dataclass(frozen=True)
class Decision:
    """What to do after a death.

    - `restart`: start new workers at once.
    - `reschedule`: the cluster is to blame, so the work waits for whichever workers are free first.
    - `exclude_nodes`: give the nodes in `faults` no more workers, and do the work elsewhere.
    - `give_up`: the work has failed.
    """

    action: Literal["restart", "reschedule", "exclude_nodes", "give_up"]
    faults: list[NodeFault] = field(default_factory=list)


class Retries:
    """Counts the deaths during one piece of work: a trial's evaluation interval, or one call of a lone worker."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._nodes_by_death: list[frozenset[str]] = []

    @property
    def deaths(self) -> int:
        return len(self._nodes_by_death)

    @property
    def has_heard_from_workers(self) -> bool:
        """Whether any of the workers that died had come far enough to name its node."""
        return any(self._nodes_by_death)

    def after_death(
        self, avoided: Collection[str], nodes: Collection[str] = (), had_no_capacity: bool = False
    ) -> Decision:
        """Record a death, and decide what follows.

        Args:
            avoided: The nodes that were already excluded when the workers started.
            nodes: The nodes that the workers are known to have run on. Empty if that is not known.
            had_no_capacity: Whether Ray gave up waiting for the workers' resources.
        """
        self._nodes_by_death.append(frozenset(nodes))
        live_nodes = live_node_ids()
        if had_no_capacity or not live_nodes.issuperset(nodes):
            return Decision("reschedule")
        if not nodes:
            # Ray does not say on which node a worker failed to start, so each node that could have held it is checked.
            faults = nodes_without_libraries(nodes_for_workers(self._resources, avoided))
            if faults:
                return Decision("exclude_nodes", faults)
        # Ray may notice a lost node late, so the earlier deaths are judged again by the nodes that are live now.
        deaths_on_live_nodes = sum(death_nodes <= live_nodes for death_nodes in self._nodes_by_death)
        if deaths_on_live_nodes >= MAX_DEATHS:
            return Decision("give_up")
        return Decision("restart")
