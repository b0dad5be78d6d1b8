"""The next trial's settings, from Optuna's multi-objective TPE.

The study is built anew for every question. So a resumed search has its history, and a trial counts as collapsed
by what ERM has reached by now.
"""

import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from raysearch.config.settings import identity, trial_budget
from raysearch.config.space import Range, Settings, draw, is_used
from raysearch.config.spec import Spec, takes
from raysearch.search.policy.ledger import Ledger

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

MAX_HISTORY = 80
_ATTEMPTS = 20  # to find settings that have not been tried; only a space of few choices needs more than one


def _distribution(key: str, dimension: Range | list[Any]) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(dimension)
    if takes(key, int):
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _holds(dimension: Range | list[Any], value: Any) -> bool:
    if isinstance(dimension, list):
        return value in dimension
    return value is not None and dimension.low <= value <= dimension.high


def build_study(ledger: Ledger, numbers: Sequence[int], **options: Any) -> optuna.Study:
    spec, front, ends = ledger.info.spec, ledger.front(numbers), ledger.ended
    points, base = front.trial_points(), spec.values()
    study = optuna.create_study(study_name="raysearch", directions=["maximize", "minimize"], **options)
    study.set_metric_names(["wf1", spec.search.gap])
    for trial in map(ledger.trials.__getitem__, numbers):
        values = base | trial.settings
        # A reference trial may lie outside the space: ERM's lambda of 0 is in no log range.
        params = {k: values[k] for k, span in spec.space.items() if is_used(k, values) and _holds(span, values[k])}
        outcome: dict[str, Any] = {"state": TrialState.FAIL if trial.number in ends else TrialState.RUNNING}
        if trial.number in ends and (point := points.get(trial.number)):
            outcome = {
                "values": [point.wf1, point.gap],
                "constraints": {"collapse": front.min_wf1 - point.wf1},  # or TPE would chase gapless models
                "user_attrs": {"checkpoint": point.name},
            }
        distributions = {key: _distribution(key, spec.space[key]) for key in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, **outcome))
    return study


def ask(study: optuna.Study, spec: Spec) -> Settings:
    trial = study.ask()

    def pick(key: str) -> Any:
        if isinstance(dimension := spec.space[key], list):
            return trial.suggest_categorical(key, dimension)
        if takes(key, int):
            return trial.suggest_int(key, int(dimension.low), int(dimension.high), log=dimension.log)
        return trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)

    return draw(spec.space, spec.values(), pick)


class Sampler:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._spec = ledger, ledger.info.spec
        self._planned = {identity(self._spec, settings) for settings in ledger.info.planned_trials()}
        self._history: list[int] = []
        self._seen = 0
        self._tried: set[str] = set()

    def _remember(self) -> None:
        """A long search forgets its worst trials, so that a question takes no longer as it goes on."""
        ledger = self._ledger
        for number in range(self._seen, len(ledger.trials)):
            self._history.append(number)
            self._tried.add(json.dumps(ledger.trials[number].settings, sort_keys=True))
        self._seen = len(ledger.trials)
        ended = [number for number in self._history if number in ledger.ended]
        if len(ended) > MAX_HISTORY:
            older = ended[: -MAX_HISTORY * 3 // 4]  # the latest stay, good or bad, or nothing would show what fails
            front = ledger.front(older)
            points = front.trial_points()
            older.sort(key=lambda number: front.worth(points[number]) if number in points else (False, 0, 0))
            forgotten = set(older[: len(ended) - MAX_HISTORY])
            self._history = [number for number in self._history if number not in forgotten]

    def sample(self, number: int) -> Settings:
        spec = self._spec
        self._remember()
        seed = int(np.random.SeedSequence([spec.search.seed, number]).generate_state(1)[0])
        at_random = optuna.samplers.RandomSampler(seed)
        # Optuna's ten random first trials would be most of a small budget.
        startup = min(10, max(4, trial_budget(spec) // 4))
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup, multivariate=True, group=True)
        study = build_study(self._ledger, self._history, sampler=tpe if spec.search.sampler == "tpe" else at_random)
        for _ in range(_ATTEMPTS):
            settings = ask(study, spec)
            if (
                json.dumps(settings, sort_keys=True) not in self._tried
                and identity(spec, settings) not in self._planned
            ):
                break
            study.sampler = at_random
        return settings
