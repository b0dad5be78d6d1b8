"""The next trial's settings, from Optuna's multi-objective TPE.

The study is built from the run folder for every question. So a resumed search has its whole history, and a
trial counts as collapsed by what ERM has reached by now.
"""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from raysearch.analysis.front import Front
from raysearch.config.plan import identity, trial_budget
from raysearch.config.space import Range, Settings, in_sampling_order, is_used
from raysearch.config.spec import Spec, takes
from raysearch.runs.folder import RunFolder

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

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


def build_study(run: RunFolder, **options: Any) -> optuna.Study:
    spec, front, ends = run.info.spec, Front.of_run(run), run.trial_ends()
    points, base = front.trial_points(), spec.values()
    study = optuna.create_study(study_name="raysearch", directions=["maximize", "minimize"], **options)
    study.set_metric_names(["wf1", spec.search.gap])
    for trial in run.trials():
        values = base | trial.settings
        # A reference trial may lie outside the space: ERM's lambda of 0 is in no log range.
        params = {k: values[k] for k, span in spec.space.items() if is_used(k, values) and _holds(span, values[k])}
        outcome: dict[str, Any] = {"state": TrialState.FAIL if trial.number in ends else TrialState.RUNNING}
        if trial.number in ends and (point := points.get(trial.number)):
            outcome = {
                "values": [point["wf1"], point["gap"]],
                "constraints": {"collapse": front.min_wf1 - point["wf1"]},  # or TPE would chase gapless models
                "user_attrs": {"checkpoint": point["checkpoint"]},
            }
        distributions = {key: _distribution(key, spec.space[key]) for key in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, **outcome))
    return study


def _ask(study: optuna.Study, spec: Spec) -> Settings:
    trial, base = study.ask(), spec.values()
    settings: Settings = {}
    for key in in_sampling_order(spec.space):
        dimension = spec.space[key]
        if not is_used(key, base | settings):
            continue
        if isinstance(dimension, list):
            settings[key] = trial.suggest_categorical(key, dimension)
        elif takes(key, int):
            settings[key] = trial.suggest_int(key, int(dimension.low), int(dimension.high), log=dimension.log)
        else:
            settings[key] = trial.suggest_float(key, dimension.low, dimension.high, log=dimension.log)
    return settings


def sample(run: RunFolder, number: int) -> Settings:
    spec = run.info.spec
    seed = int(np.random.SeedSequence([spec.search.seed, number]).generate_state(1)[0])
    at_random = optuna.samplers.RandomSampler(seed)
    # Optuna's ten random first trials would be most of a small budget.
    startup = min(10, max(4, trial_budget(spec) // 4))
    tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup, multivariate=True, group=True)
    study = build_study(run, sampler=tpe if spec.search.sampler == "tpe" else at_random)
    tried = [trial.settings for trial in run.trials()]
    for _ in range(_ATTEMPTS):
        settings = _ask(study, spec)
        planned = tried[: 2 + len(spec.search.include)]
        if settings not in tried and identity(spec, settings) not in {identity(spec, other) for other in planned}:
            break
        study.sampler = at_random
    return settings


def study_journal(run: RunFolder) -> bytes:
    """The study as a journal file, which optuna-dashboard opens."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "journal"
        build_study(run, storage=optuna.storages.JournalStorage(JournalFileBackend(str(path))))
        return path.read_bytes()
