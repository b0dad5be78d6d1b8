"""The weights and the optimiser's state, in one format for every engine and number of workers. It is never pickled."""

import json
from dataclasses import asdict, dataclass, field, replace

import safetensors.torch
import torch
from torch import Tensor

from raysearch.training.trainer_state import Progress

FORMAT = 2
MOMENTS = ("exp_avg", "exp_avg_sq")
Tensors = dict[str, Tensor]


@dataclass
class State:
    weights: Tensors  # the trainable ones, whole, in float32 on the CPU
    moments: dict[str, Tensors] = field(default_factory=dict)  # Adam's, by kind; empty before the first step
    progress: Progress = field(default_factory=Progress)
    average: Tensors = field(default_factory=dict)  # of the weights, if the trial keeps one

    def as_evaluated(self) -> "State":
        """Return this state with the weights that its checkpoint holds: the average, if the trial keeps one."""
        return replace(self, weights=self.average or self.weights)

    def moment(self, kind: str, name: str) -> Tensor:
        return self.moments[kind][name] if self.moments else torch.zeros_like(self.weights[name])

    def to_bytes(self) -> bytes:
        groups = {"weights": self.weights, "average": self.average, **self.moments}
        tensors = {f"{kind}/{name}": value for kind, group in groups.items() for name, value in group.items()}
        header = json.dumps({"format": FORMAT, "progress": asdict(self.progress)}).encode()
        return safetensors.torch.save(tensors | {"header": torch.tensor(list(header), dtype=torch.uint8)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "State":
        from raysearch.runs import upgrade  # it needs pydantic, which the GPU checks do without

        tensors = safetensors.torch.load(content)
        header = json.loads(bytes(tensors.pop("header").tolist()))
        groups: dict[str, Tensors] = {}
        for key, value in tensors.items():
            kind, _, name = key.partition("/")
            groups.setdefault(kind, {})[name] = value
        weights = groups.pop("weights")
        average = groups.pop("average", {})
        return cls(weights, groups, Progress(**upgrade.state_progress(header)), average)
