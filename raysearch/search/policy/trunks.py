"""A trunk is trained once: while one trial is at it, those that would train the same epochs wait."""

import math
from collections import defaultdict

from raysearch.config.settings import ERM
from raysearch.corpus.folds import REFIT
from raysearch.runs.records import Checkpoint
from raysearch.search.policy.study_state import StudyState

Part = tuple[int, int | None]  # a trial, and its fold


class Trunks:
    def __init__(self, study_state: StudyState) -> None:
        self._study_state = study_state
        self._trunks: dict[int, tuple[str, int] | None] = {}
        self._reached: dict[tuple[str, int | None], float] = defaultdict(float)  # in epochs, by trunk and fold
        self.running: set[Part] = set()

    def _trunk_of(self, trial: int) -> tuple[str, int] | None:
        """Its identity, and the epoch at which the trial leaves it: 0 for the trial that is the trunk to its end."""
        if trial not in self._trunks:
            plan, settings = self._study_state.plan, self._study_state.trials[trial].settings
            spec = plan.spec.with_settings(settings)
            is_on_it = plan.kind == "search" and spec.search.share and (spec.trunk_epochs or not spec.has_term)
            self._trunks[trial] = (plan.identity(settings | ERM), spec.trunk_epochs) if is_on_it else None
        return self._trunks[trial]

    def note(self, checkpoint: Checkpoint, fold: int | None) -> None:
        if trunk := self._trunk_of(checkpoint.trial):
            name, leaves = trunk
            # Patience may end a trunk before its time.
            is_over = checkpoint.stop == "patience" or (
                leaves and not checkpoint.in_trunk and checkpoint.epoch <= leaves
            )
            epoch = min(checkpoint.epoch, leaves or math.inf)
            self._reached[name, fold] = max(self._reached[name, fold], math.inf if is_over else epoch)

    def must_wait(self, trial: int, fold: int | None) -> bool:
        if fold == REFIT or not (own := self._trunk_of(trial)):  # refits share nothing
            return False
        others = filter(None, (self._trunk_of(number) for number, its_fold in self.running if its_fold == fold))
        common = (min(filter(None, (own[1], leaves)), default=0) for name, leaves in others if name == own[0])
        return any(self._reached[own[0], fold] < epochs for epochs in common)
