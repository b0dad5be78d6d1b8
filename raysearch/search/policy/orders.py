"""What a slot's workers are told to do."""

from dataclasses import dataclass

from raysearch.corpus.folds import REFIT


@dataclass(frozen=True)
class Order:
    """Train this trial, and report each evaluation past `after`."""

    trial: int
    after: int
    fold: int | None = None

    @property
    def name(self) -> str:
        part = "" if self.fold is None else "-refit" if self.fold == REFIT else f"-f{self.fold:02d}"
        return f"t{self.trial:03d}{part}"
