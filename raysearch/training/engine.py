"""The interface through which `fit` runs a network and its optimiser, and the engine that uses plain torch."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor

from raysearch.model.examples import Batch
from raysearch.model.network import Network
from raysearch.model.transformers_private import scale_all
from raysearch.training.state import MOMENTS, State, Tensors
from raysearch.training.trainer_state import Progress

if TYPE_CHECKING:
    from raysearch.config.sections import Train
    from raysearch.config.spec import Spec


class Engine(Protocol):
    """With more than one rank, every method is called by all ranks together."""

    network: Network
    rank: int
    world_size: int

    def forward(self, batch: Batch) -> Tensor:
        """Return the log-probabilities [utterances, labels]."""

    def backward(self, loss: Tensor) -> None:
        """Add to the step's gradient, which is the sum of these losses' gradients over all calls and ranks."""

    def step(self, train: Train, learning_rate: float) -> None:
        """Clip the gradient, move the weights, and clear the gradient."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values` over the ranks."""

    def weights(self) -> Tensors:
        """Return the trainable weights, unsharded, in float32 and on the device. They may be the live tensors."""

    def state(self, progress: Progress) -> State:
        """Return a copy of the trainable weights and of the optimiser's moments."""

    def load(self, state: State) -> None:
        """Replace the trainable weights and the optimiser's moments."""

    def close(self) -> None:
        """Release what the engine holds. It cannot be used afterwards."""


# It makes an engine from the spec, a function that builds the network, and any one batch.
EngineFactory = Callable[["Spec", Callable[[], Network], Batch], Engine]


NO_CUDA = (
    f"torch {torch.__version__} can use none. It may be a build for CPUs, or the NVIDIA driver may be too old for it."
)


@functools.cache
def _warn_of_the_cpu() -> None:
    logging.getLogger(__name__).warning(f"Warning: running on the CPU. A GPU was expected, but {NO_CUDA}")


def device_for(spec: Spec) -> torch.device:
    wanted = spec.resources.gpus_per_worker
    if wanted != 0 and torch.cuda.is_available():
        # On an H100 torch prefers cuDNN's attention, which plans anew for every shape, and clips have many lengths.
        torch.backends.cuda.enable_cudnn_sdp(False)
        return torch.device("cuda")
    if wanted or (wanted is None and Path("/dev/nvidiactl").exists()):
        _warn_of_the_cpu()
    return torch.device("cpu")


def make_optimizer(
    parameters: Iterable[Tensor], train: Train, total: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> torch.optim.Optimizer:
    """Return an optimiser that clips the gradient itself. `total` sums over the ranks that hold parts of it.

    DeepSpeed's own clipping rounds differently from torch's, and the penalty's maximum makes that grow into
    other figures within a few epochs. With one formula, in float64, a replay follows its trial to the bit.
    """

    def clip(optimizer: torch.optim.Optimizer, *_: object) -> None:
        (group,) = optimizer.param_groups
        if limit := group["max_grad_norm"]:
            gradients = [weight.grad for weight in group["params"] if weight.grad is not None]
            squares = sum(torch.linalg.vector_norm(part, dtype=torch.float64) ** 2 for part in gradients)
            norm = np.sqrt(total(np.array([float(squares)]))[0])
            if norm > limit:
                scale_all(gradients, float(np.float32(limit / norm)))

    optimizer_class = torch.optim.SGD if train.optimizer == "sgd" else torch.optim.AdamW
    optimizer = optimizer_class(parameters, lr=0.0)
    set_rates(optimizer, train, 0.0)
    optimizer.register_step_pre_hook(clip)
    return optimizer


def set_rates(optimizer: torch.optim.Optimizer, train: Train, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group.update(lr=learning_rate, weight_decay=train.weight_decay, max_grad_norm=train.max_grad_norm)


def copy_out(tensor: Tensor) -> Tensor:
    """Return a copy on the CPU, in float32, that further training does not change."""
    return tensor.detach().to("cpu", torch.float32, copy=True).contiguous()


def torch_state(
    parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer, progress: Progress
) -> State:
    moments: dict[str, Tensors] = {}
    if isinstance(optimizer, torch.optim.AdamW) and optimizer.state:
        moments = {
            kind: {name: copy_out(optimizer.state[weight][kind]) for name, weight in parameters.items()}
            for kind in MOMENTS
        }
    return State({name: copy_out(weight) for name, weight in parameters.items()}, moments, progress)


def load_torch_state(parameters: dict[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer, state: State) -> None:
    optimizer.state.clear()
    for name, weight in parameters.items():
        weight.data.copy_(state.weights[name])
        weight.grad = None
        if state.moments:
            moments = {kind: state.moment(kind, name).to(weight.device, copy=True) for kind in MOMENTS}
            optimizer.state[weight] = moments | {"step": torch.tensor(float(state.progress.step))}


class TorchEngine:
    """An engine in one process and with no framework, so that a breakpoint works anywhere."""

    rank = 0
    world_size = 1

    def __init__(self, spec: Spec, build: Callable[[], Network], any_batch: Batch | None = None) -> None:
        self.network = build().to(device_for(spec))
        self._parameters = self.network.trainable()
        for weight in self._parameters.values():
            weight.data = weight.data.float()  # small updates would vanish in bfloat16
        self._train = spec.train

    @functools.cached_property
    def _optimizer(self) -> torch.optim.Optimizer:
        """It is made on first use, since scoring needs no optimiser."""
        return make_optimizer(self._parameters.values(), self._train)

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def step(self, train: Train, learning_rate: float) -> None:
        set_rates(self._optimizer, train, learning_rate)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def total(self, values: np.ndarray) -> np.ndarray:
        return values

    def weights(self) -> Tensors:
        return {name: weight.data for name, weight in self._parameters.items()}

    def state(self, progress: Progress) -> State:
        return torch_state(self._parameters, self._optimizer, progress)

    def load(self, state: State) -> None:
        load_torch_state(self._parameters, self._optimizer, state)

    def close(self) -> None:
        """There is nothing to release but memory."""
