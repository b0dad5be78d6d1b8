"""What a slot's workers are told to do."""

from dataclasses import dataclass
from typing import Literal

from raysearch.corpus.folds import REFIT

Task = Literal["train", "probes", "encode"]  # the last two are for all of the run's probes, and for no trial


@dataclass(frozen=True)
class Order:
    """Train this trial, and report each evaluation past `after`."""

    trial: int
    after: int
    fold: int | None = None
    task: Task = "train"

    @property
    def name(self) -> str:
        if self.task != "train":
            return self.task
        part = "" if self.fold is None else "-refit" if self.fold == REFIT else f"-f{self.fold:02d}"
        return f"t{self.trial:03d}{part}"
