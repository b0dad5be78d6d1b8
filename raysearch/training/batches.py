"""Which utterances make each optimiser batch, and how a batch is cut over workers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from raysearch.config.sections import Resources


def epoch_batches(cell: np.ndarray, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """Return an epoch's batches. Each row comes once, and a batch holds each cell in about its share of the data."""
    random = np.random.default_rng([seed, epoch])
    position = np.empty(len(cell))
    for value in np.unique(cell):
        members = random.permutation(np.flatnonzero(cell == value))
        # Each cell is spread evenly over the epoch, from a random offset.
        position[members] = (np.arange(len(members)) + random.random()) / len(members)
    order = np.argsort(position, kind="stable")
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]


@dataclass(frozen=True)
class Layout:
    """How a batch is cut. `of` depends on the spec alone, and `StepPlanner` cuts finer where memory is short."""

    workers: int
    micro_batch_size: int
    accumulation: int

    @classmethod
    def of(cls, batch_size: int, resources: Resources) -> Layout:
        share = math.ceil(batch_size / resources.workers_per_trial)
        accumulation = math.ceil(share / (resources.micro_batch_size or share))
        return cls(resources.workers_per_trial, math.ceil(share / accumulation), accumulation)

    def cut(self, rows: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """Cut a batch into micro-batches, equally many for each worker. Worker r takes `result[r::workers]`.

        Utterances of similar length go together, which saves padding, and each round is dealt out in turn,
        which gives the workers equal work. With fewer rows than workers, some micro-batches are empty.
        """
        ordered = rows[np.argsort(-lengths[rows], kind="stable")]
        rounds = np.array_split(ordered, math.ceil(len(rows) / (self.workers * self.micro_batch_size)))
        return [part[worker :: self.workers] for part in rounds for worker in range(self.workers)]
