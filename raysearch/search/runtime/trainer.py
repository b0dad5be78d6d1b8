"""Ray Train's `TorchTrainer`, for workers that outlive trials."""

from typing import Any

import ray
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2._internal.execution.callback import ControllerCallback


class Introduction(ControllerCallback):
    """Ray Train lets only the main thread abort a trainer, so its controller hands the board a way to."""

    def __init__(self, board: Any, slot: int) -> None:
        self._board, self._slot = board, slot

    def after_controller_start(self, train_run_context: Any) -> None:
        self._board.add_controller.remote(self._slot, ray.get_runtime_context().current_actor)


class ResidentTrainer(TorchTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Without two that each start a process: Ray Data is not used, and the cleaner needs the dashboard."""
        idle: tuple[type, ...] = (DatasetsCallback,)
        if not ray._private.worker._global_node.webui_url:
            idle += (PlacementGroupCleanerCallback,)
        return [callback for callback in super()._create_default_callbacks() if not isinstance(callback, idle)]
