"""Train each trunk once. A trunk is the first epochs of plain ERM that several trials have in common.

While one trial trains a trunk, the trials that would train the same epochs wait, and then start from its checkpoint.
"""

import math
from collections import defaultdict
from typing import NamedTuple

from raysearch.config.settings import ERM
from raysearch.corpus.folds import REFIT
from raysearch.runs.records import Checkpoint
from raysearch.search.policy.search_state import SearchState

Part = tuple[int, int | None]  # a trial, and its fold


class _Trunk(NamedTuple):
    identity: str
    branch_epoch: int  # at which a trial leaves the trunk; 0 if the trial is the trunk to its end


class Trunks:
    def __init__(self, search_state: SearchState) -> None:
        self._search_state = search_state
        self._trunks: dict[int, _Trunk | None] = {}
        self._reached: dict[tuple[str, int | None], float] = defaultdict(float)  # in epochs, by trunk and fold
        self.running: set[Part] = set()

    def _trunk_of(self, trial: int) -> _Trunk | None:
        if trial not in self._trunks:
            plan = self._search_state.plan
            settings = self._search_state.trials[trial].settings
            spec = plan.spec.with_settings(settings)
            has_trunk = plan.kind == "search" and spec.search.share and (spec.trunk_epochs or not spec.has_term)
            self._trunks[trial] = _Trunk(plan.identity(settings | ERM), spec.trunk_epochs) if has_trunk else None
        return self._trunks[trial]

    def note(self, checkpoint: Checkpoint, fold: int | None) -> None:
        """Record how far the trunk of this checkpoint's trial has been trained."""
        trunk = self._trunk_of(checkpoint.trial)
        if trunk is None:
            return
        # Patience may end a trunk before its time. Nothing is then left to wait for.
        branched_early = trunk.branch_epoch and not checkpoint.in_trunk and checkpoint.epoch <= trunk.branch_epoch
        if checkpoint.stop == "patience" or branched_early:
            epoch = math.inf
        else:
            epoch = min(checkpoint.epoch, trunk.branch_epoch or math.inf)
        self._reached[trunk.identity, fold] = max(self._reached[trunk.identity, fold], epoch)

    def must_wait(self, trial: int, fold: int | None) -> bool:
        """Whether a running trial has yet to train epochs that this one would share with it."""
        if fold == REFIT:  # refits share nothing
            return False
        trunk = self._trunk_of(trial)
        if trunk is None:
            return False
        for other_trial, other_fold in self.running:
            if other_fold != fold:
                continue
            other = self._trunk_of(other_trial)
            if other is None or other.identity != trunk.identity:
                continue
            branch_epochs = [epoch for epoch in (trunk.branch_epoch, other.branch_epoch) if epoch]
            if self._reached[trunk.identity, fold] < min(branch_epochs, default=0):
                return True
        return False
