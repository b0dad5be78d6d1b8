"""An objective after whose fault every later step of its process fails, as after most CUDA errors."""

from raysearch.objectives import Objective


class Sticky(Objective):
    is_broken = False

    class Settings(Objective.Settings):
        breaks: bool = False

    def losses(self, log_probabilities, targets):
        Sticky.is_broken |= self.settings.breaks
        if Sticky.is_broken:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return super().losses(log_probabilities, targets)
