"""Choose the next trial's settings: first those that the spec lists, then sampled ones, and last the repeats.

A trial is compared with its counterpart, which is the same training with plain ERM. So the budget must also hold a
counterpart for every trial.
"""

from typing import NamedTuple

from raysearch.config.settings import counterpart, training_of, without_seed
from raysearch.config.space import Settings
from raysearch.search.policy.sampler import Sampler
from raysearch.search.policy.search_state import SearchState


class _Counterpart(NamedTuple):
    identity: str
    settings: Settings


class Proposer:
    def __init__(self, search_state: SearchState) -> None:
        self._search_state = search_state
        self._plan = search_state.plan
        self._sampler = Sampler(search_state)
        self._listed = {self._plan.identity(settings): settings for settings in self._plan.listed}
        self._tried: set[str] = set()
        self._owed: dict[int, _Counterpart] = {}  # by trial, its counterpart, while that has not been tried
        self._trials_seen = 0
        self._first_seed: list[Settings] = []  # the settings of the trials that are no repeats

    def next_settings(self) -> Settings:
        search_state = self._search_state
        plan = self._plan
        number = len(search_state.trials)
        if plan.kind != "search":
            return plan.listed[number]

        self._catch_up()
        if len(self._first_seed) >= plan.distinct_settings:
            repeats = plan.repeats(self._first_seed)
            return next(settings for settings in repeats if plan.identity(settings) not in self._tried)

        for identity, settings in self._listed.items():
            if identity not in self._tried:
                return settings

        # A counterpart is due as soon as its trial has a checkpoint. A trial that ended without one has nothing to
        # compare. A trial that has just begun may still get one, so its counterpart keeps a place in the budget.
        reserved: dict[str, Settings] = {}
        for trial, owed in self._owed.items():
            if search_state.rows[trial]:
                return owed.settings
            if trial not in search_state.ended:
                reserved[owed.identity] = owed.settings
        free_trials = plan.distinct_settings - len(self._first_seed) - len(reserved)
        if free_trials <= 0:
            return next(iter(reserved.values()))
        if plan.small_space is not None and plan.small_space.keys() <= self._tried:
            return next(iter(self._owed.values())).settings

        settings = self._sampler.sample(number)
        plain = counterpart(plan.spec, settings)
        if free_trials > 1 or plan.identity(plain) in {*self._tried, *reserved}:
            return settings
        # The last free trial leaves no budget for a new counterpart, so it takes the training of the best ERM.
        adapted = self._with_training_of_best_erm(settings)
        return plain if plan.identity(adapted) in self._tried else adapted

    def _catch_up(self) -> None:
        """Take note of the trials that were added since the last call."""
        trials = self._search_state.trials
        for number in range(self._trials_seen, len(trials)):
            self._tried.add(self._plan.identity(trials[number].settings))
            if self._plan.is_repeat(trials[number].settings):
                continue
            self._first_seed.append(trials[number].settings)
            plain = counterpart(self._plan.spec, trials[number].settings)
            self._owed[number] = _Counterpart(self._plan.identity(plain), plain)
        self._owed = {number: owed for number, owed in self._owed.items() if owed.identity not in self._tried}
        self._trials_seen = len(trials)

    def _with_training_of_best_erm(self, settings: Settings) -> Settings:
        erm = self._search_state.front(()).reference("erm")
        sampled_training = training_of(settings)
        rest = {key: value for key, value in settings.items() if key not in sampled_training}
        training = training_of(erm.settings if erm else {})
        return rest | (without_seed(training) if self._plan.is_repeat(training) else training)
