"""A running average of the trained weights. It is evaluated and saved, and training goes on from the weights."""

from raysearch.training.engine import Engine, copy_out
from raysearch.training.state import Tensors


class WeightAverage:
    def __init__(self, decay: float | None, earlier: Tensors) -> None:
        self._decay, self._average = decay, dict(earlier)

    def add(self, engine: Engine, step: int) -> None:
        """After that step, counted from 1. It is corrected for its start, as Adam's moments are."""
        if self._decay is None:
            return
        share = (1 - self._decay) / (1 - self._decay**step)
        for name, weight in engine.weights().items():
            self._average[name] = self._average.get(name, weight).to(weight.device).lerp(weight, share)

    def weights(self) -> Tensors:
        return {name: copy_out(value) for name, value in self._average.items()}
