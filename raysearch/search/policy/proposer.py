"""The next trial's settings: the listed ones, then sampled ones, and plain training to compare each with."""

from raysearch.config.settings import counterpart, training_of
from raysearch.config.space import Settings
from raysearch.search.policy.sampler import Sampler
from raysearch.search.policy.study_state import StudyState


class Proposer:
    def __init__(self, study_state: StudyState) -> None:
        self._study_state, self._plan, self._sampler = study_state, study_state.plan, Sampler(study_state)
        self._listed = {self._plan.identity(own): own for own in self._plan.listed}
        self._tried: set[str] = set()
        self._owed: dict[int, tuple[str, Settings]] = {}  # by trial, its counterpart, while that has not been tried
        self._seen = 0

    def _catch_up(self) -> None:
        trials, plan = self._study_state.trials, self._plan
        for number in range(self._seen, len(trials)):
            self._tried.add(plan.identity(trials[number].settings))
            plain = counterpart(plan.spec, trials[number].settings)
            self._owed[number] = plan.identity(plain), plain
        self._owed = {number: own for number, own in self._owed.items() if own[0] not in self._tried}
        self._seen = len(trials)

    def next_settings(self) -> Settings:
        study_state, plan, number = self._study_state, self._plan, len(self._study_state.trials)
        if plan.kind != "search":
            return plan.listed[number]
        self._catch_up()
        if listed := [own for name, own in self._listed.items() if name not in self._tried]:
            return listed[0]
        # A trial that ended with no checkpoint has nothing to compare. One that has just begun may still do so.
        due = [own for n, (_, own) in self._owed.items() if study_state.rows[n]]
        reserved = dict(own for n, own in self._owed.items() if study_state.rows[n] or n not in study_state.ended)
        room = plan.budget - number - len(reserved)
        if due or room <= 0:
            return [*due, *reserved.values()][0]
        if plan.small_space is not None and plan.small_space.keys() <= self._tried:
            return next(iter(self._owed.values()))[1]
        settings = self._sampler.sample(number)
        plain = counterpart(plan.spec, settings)
        if room > 1 or plan.identity(plain) in {*self._tried, *reserved}:
            return settings
        # The last free trial leaves no room for a new counterpart, so it takes the training of the best ERM.
        erm = study_state.front(()).reference("erm")
        own = {key: value for key, value in settings.items() if key not in training_of(settings)}
        own |= training_of(erm.settings if erm else {})
        return plain if plan.identity(own) in self._tried else own
