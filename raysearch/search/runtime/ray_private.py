"""Every use of Ray's private interfaces. `tests/test_private_parts.py` checks that they are still there."""

from collections.abc import Callable
from typing import Any

import ray
from ray._common import tls_utils
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2._internal.execution.callback import ControllerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


def listen_on_loopback_only() -> None:
    """Ray reads RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it is imported, which the caller may have done before."""
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False


def bind_grpc_to_loopback() -> None:
    """Run in each worker as it starts, before Ray Serve is imported there.

    A replica of Ray Serve opens a gRPC port for other deployments at the fixed address `[::]:0`, which no setting
    changes. It does so through this function, and its peers call it at the node's address.
    """
    add_port = tls_utils.add_port_to_grpc_server

    def add_loopback_port(server: Any, address: str) -> int:
        return int(add_port(server, address.replace("[::]:", "127.0.0.1:")))

    tls_utils.add_port_to_grpc_server = add_loopback_port


class ControllerHandover(ControllerCallback):
    """Ray Train lets only a process' main thread abort a trainer, so its controller hands over its own actor."""

    def __init__(self, take: Callable[[Any], object]) -> None:
        self._take = take

    def after_controller_start(self, train_run_context: Any) -> None:
        self._take(ray.get_runtime_context().current_actor)


def abort(controller: Any) -> None:
    """End its workers, and give their placement group back."""
    controller.abort.remote()


def found_no_capacity(error: Exception | None) -> bool:
    """Whether a trainer gave up waiting for its placement group, which it does after a minute."""
    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def has_dashboard() -> bool:
    """Whether the cluster runs Ray's dashboard. Only a driver can find that out."""
    return bool(ray._private.worker._global_node.webui_url)


class LeanTrainer(DataParallelTrainer):
    def __init__(self, *arguments: Any, has_dashboard: bool, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unwanted_callbacks = (
            (DatasetsCallback,) if has_dashboard else (DatasetsCallback, PlacementGroupCleanerCallback)
        )

    def _create_default_callbacks(self) -> list[Any]:
        """Omit two callbacks that each start a process: Ray Data is unused, and the cleaner needs the dashboard."""
        return [
            callback
            for callback in super()._create_default_callbacks()
            if not isinstance(callback, self._unwanted_callbacks)
        ]
