"""Sample the settings of trials and of probes with Optuna's multi-objective TPE.

The study is built anew for every draw. So a resumed search has its history, and a trial counts as collapsed by what ERM
has reached by now.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from raysearch.config.probe_plan import AS_PROBE
from raysearch.config.space import Range, Settings, draw, is_used
from raysearch.config.spec import Spec
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder
from raysearch.search.policy.search_state import SearchState

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

MAX_HISTORY = 80
_LATEST_KEPT = MAX_HISTORY * 3 // 4  # the latest trials stay, good or bad, or nothing would show what fails
_NO_RESULT = (False, 0, 0)  # in place of a `Front.worth`
MAX_DRAWS = 10  # for each probe that is wanted, after which the space counts as used up


def _distribution(spec: Spec, key: str) -> BaseDistribution:
    dimension = spec.space[key]
    if isinstance(dimension, list):
        return CategoricalDistribution(dimension)
    if spec.takes(key, int):
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _holds(dimension: Range | list[Any], value: Any) -> bool:
    if isinstance(dimension, list):
        return value in dimension
    return value is not None and dimension.low <= value <= dimension.high


def frozen_trial(spec: Spec, values: Settings, /, **outcome: Any) -> optuna.trial.FrozenTrial:
    """Return an Optuna trial with these settings and this outcome.

    Settings outside the space are left out. ERM's lambda of 0, for one, is in no log range.
    """
    params = {
        key: values[key] for key, span in spec.space.items() if is_used(key, values) and _holds(span, values[key])
    }
    distributions = {key: _distribution(spec, key) for key in params}
    return optuna.trial.create_trial(params=params, distributions=distributions, **outcome)


def build_study(search_state: SearchState, numbers: Sequence[int], **options: Any) -> optuna.Study:
    """Return an Optuna study of these trials. `options` go to `optuna.create_study`."""
    spec = search_state.info.spec
    front = search_state.front(numbers)
    points = front.trial_points()
    base = spec.values()
    study = optuna.create_study(study_name="raysearch", directions=["maximize", "minimize"], **options)
    study.set_metric_names([spec.search.score, spec.search.gap])
    for number in numbers:
        has_ended = number in search_state.ended
        point = points.get(number)
        outcome: dict[str, Any]
        if has_ended and point:
            outcome = {
                "values": [point.score, point.gap],
                "constraints": {"collapse": front.min_wf1 - point.score},  # or TPE would chase gapless models
                "user_attrs": {"checkpoint": point.name},
            }
        elif number in search_state.stopped:  # after its first fold, so it has no pooled figures
            outcome = {"values": [front.guessing, front.reference_gap], "constraints": {"collapse": 1.0}}
        else:
            outcome = {"state": TrialState.FAIL if has_ended else TrialState.RUNNING}
        study.add_trial(frozen_trial(spec, base | search_state.trials[number].settings, **outcome))
    return study


def ask(study: optuna.Study, spec: Spec) -> Settings:
    trial = study.ask()

    def pick(key: str) -> Any:
        dimension = spec.space[key]
        if isinstance(dimension, list):
            return trial.suggest_categorical(key, dimension)
        if spec.takes(key, int):
            return trial.suggest_int(key, int(dimension.low), int(dimension.high), log=dimension.log)
        return trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)

    return draw(spec.space, spec.values(), pick)


def sample_probes(run: RunFolder, count: int) -> list[Settings]:
    """Draw `count` new settings for probes from one state of the study, or fewer if the space runs out."""
    plan = run.probe_plan
    records = run.probes.records()
    spec = plan.spec
    front = Front.of_probes(run)
    seed = int(np.random.SeedSequence([spec.search.seed, len(records)]).generate_state(1)[0])
    # The references and the sweeps vary one key at a time, and say little of the rest. So the first batch is random.
    tried = {plan.identity(record.trial.settings) for record in records}
    planned = [*plan.listed, *(point.settings for sweep in plan.sweeps for point in sweep.points)]
    is_random = spec.search.sampler == "random" or tried <= set(map(plan.identity, planned))
    at_random = optuna.samplers.RandomSampler(seed)
    tpe = optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True, constant_liar=True)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=at_random if is_random else tpe)
    base = spec.values()
    for row in front.rows:
        if row.gap is not None and row.role is None:
            outcome = {"values": [row.score, row.gap], "constraints": {"collapse": front.min_wf1 - row.score}}
            study.add_trial(frozen_trial(spec, base | row.settings, **outcome))
    drawn: list[Settings] = []
    for _ in range(MAX_DRAWS * count):
        settings = AS_PROBE | ask(study, spec)
        identity = plan.identity(settings)
        if identity in tried:
            study.sampler = at_random
            continue
        tried.add(identity)
        drawn.append(settings)
        if len(drawn) == count:
            break
    return drawn


class Sampler:
    def __init__(self, search_state: SearchState) -> None:
        self._search_state = search_state
        self._spec = search_state.info.spec
        self._tried = set(map(search_state.plan.identity, search_state.plan.listed))
        self._history: list[int] = []
        self._trials_seen = 0

    def _update_history(self) -> None:
        """Add the new trials. A long search forgets its worst ones, so that a draw takes no longer as it goes on."""
        search_state = self._search_state
        for number in range(self._trials_seen, len(search_state.trials)):
            self._history.append(number)
            self._tried.add(search_state.plan.identity(search_state.trials[number].settings))
        self._trials_seen = len(search_state.trials)
        ended = [number for number in self._history if number in search_state.ended]
        excess = len(ended) - MAX_HISTORY
        if excess > 0:
            older = ended[:-_LATEST_KEPT]
            front = search_state.front(older)
            points = front.trial_points()
            older.sort(key=lambda number: front.worth(points[number]) if number in points else _NO_RESULT)
            forgotten = set(older[:excess])
            self._history = [number for number in self._history if number not in forgotten]

    def sample(self, number: int) -> Settings:
        """Return settings that no trial has had, for the trial with this number."""
        spec = self._spec
        plan = self._search_state.plan
        self._update_history()
        seed = int(np.random.SeedSequence([spec.search.seed, number]).generate_state(1)[0])
        at_random = optuna.samplers.RandomSampler(seed)
        # Optuna's ten random first trials would be most of a small budget.
        startup = min(10, max(4, plan.distinct_settings // 4))
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup, multivariate=True, group=True)
        sampler = tpe if spec.search.sampler == "tpe" else at_random
        study = build_study(self._search_state, self._history, sampler=sampler)
        settings = ask(study, spec)
        while plan.identity(settings) in self._tried:  # this ends, since the budget is at most the space's size
            study.sampler = at_random
            settings = ask(study, spec)
        return plan.plainest(settings)
