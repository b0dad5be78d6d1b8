"""Training state: the same for every engine and worker count, and never a pickle."""

import json
from dataclasses import asdict, dataclass, field

import safetensors.torch
import torch
from torch import Tensor

FORMAT = 1
MOMENTS = ("exp_avg", "exp_avg_sq")
Tensors = dict[str, Tensor]


@dataclass
class Position:
    """Where a trial stands. The step fixes the data position, since batches follow from the seed."""

    step: int = 0
    lambda_: float = 0.0
    dro_log_shares: list[list[float]] | None = None
    points: list[tuple[float, float]] = field(default_factory=list)  # (W-F1, gap) of each evaluation
    stale: int = 0  # evaluations since the trial last added to its own front


@dataclass
class State:
    weights: Tensors  # the trainable ones, whole, in float32 on the CPU
    moments: dict[str, Tensors] = field(default_factory=dict)  # Adam's, by kind; empty before the first step
    position: Position = field(default_factory=Position)

    def moment(self, kind: str, name: str) -> Tensor:
        return self.moments[kind][name] if self.moments else torch.zeros_like(self.weights[name])

    def to_bytes(self) -> bytes:
        groups = {"weights": self.weights, **self.moments}
        tensors = {f"{kind}/{name}": value for kind, group in groups.items() for name, value in group.items()}
        header = json.dumps({"format": FORMAT, "position": asdict(self.position)}).encode()
        return safetensors.torch.save(tensors | {"header": torch.tensor(list(header), dtype=torch.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "State":
        tensors = safetensors.torch.load(content)
        position = Position(**json.loads(bytes(tensors.pop("header").tolist()))["position"])
        groups: dict[str, Tensors] = {}
        for key, value in tensors.items():
            kind, _, name = key.partition("/")
            groups.setdefault(kind, {})[name] = value
        return cls(groups.pop("weights"), groups, position)
