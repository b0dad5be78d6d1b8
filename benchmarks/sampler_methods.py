"""The ways of searching that `sampler.py` compares."""

import datetime
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import optuna

from benchmarks.replayed import ERM, PAPER, Draw
from raysearch.config.plan import Plan
from raysearch.config.space import Range, is_used
from raysearch.fairness.measures import REFERENCE_GAP
from raysearch.results.front import Point
from raysearch.runs.records import TrialEnd
from raysearch.search.policy.sampler import Sampler, ask, frozen_trial
from raysearch.search.policy.search_state import SearchState
from raysearch.search.policy.stopping import Stopper

Spent = Iterator[Point]  # each checkpoint that a method gets, in order
Pick = Callable[[list[int]], int]  # one of the curves that are left


def curves(draw: Draw, pick: Pick) -> Iterator[int]:
    left = list(range(PAPER + 1, len(draw.rows)))
    yield from (ERM, PAPER)
    while left:
        yield left.pop(left.index(pick(left)))


def told(draw: Draw, curve: int) -> tuple[list[float], float]:
    """As raysearch's sampler is: a trial's best checkpoint, and how far that is below the collapse line."""
    front = draw.front(draw.rows[ERM])
    best = max(draw.rows[curve], key=front.worth, default=None)
    return ([best.wf1, best.gap], front.min_wf1 - best.wf1) if best else ([0, front.reference_gap], front.min_wf1)


def ours(draw: Draw, seed: int, trials: int, **changes: object) -> Spent:
    recording, settings = draw.recording, {"search.seed": seed, "search.trials": trials, "search.include": []} | changes
    spec = recording.info.spec.with_settings(settings)
    search_state = SearchState(recording.info.model_copy(update={"spec": spec}), Plan(spec))
    sampler, stopper = Sampler(search_state), Stopper(search_state)
    for number, curve in enumerate(
        curves(draw, lambda left: recording.nearest(sampler.sample(len(search_state.trials)), left))
    ):
        search_state.add_trial(search_state.info.new_trial(number, recording.settings[curve]))
        for row in draw.rows[curve]:
            search_state.rows[number].append(row.model_copy(update={"trial": number}))
            yield row
            if stopper.verdict(number):
                break
        search_state.end(number, TrialEnd(reason="epochs"))


def at_random(draw: Draw, seed: int, trials: int) -> Spent:
    for curve in curves(draw, np.random.default_rng([seed, 1]).choice):
        yield from draw.rows[curve]


def tpe(draw: Draw, seed: int, trials: int) -> Spent:
    recording, spec, history = draw.recording, draw.recording.info.spec, []

    def pick(left: list[int]) -> int:
        sampler = optuna.samplers.TPESampler(seed=1000 * seed + len(history), multivariate=True, group=True)
        study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
        study.add_trials(history)
        return recording.nearest(ask(study, spec), left)

    for curve in curves(draw, pick):
        yield from draw.rows[curve]
        (values, collapse), settings = told(draw, curve), spec.values() | recording.settings[curve]
        history.append(frozen_trial(spec, settings, values=values, constraints={"collapse": collapse}))


def moasha(draw: Draw, seed: int, trials: int, grace: int) -> Spent:
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer.schedulers.multiobjective.moasha import MOASHA

    epochs = draw.recording.info.spec.train.epochs
    scheduler = MOASHA({}, ["error", "gap"], True, "epoch", max_t=epochs, grace_period=grace, random_seed=seed)
    for number, curve in enumerate(curves(draw, np.random.default_rng([seed, 1]).choice)):
        scheduler.on_trial_add(trial := Trial(number, {}, datetime.datetime.now()))
        for row in draw.rows[curve]:
            yield row
            result = {"error": 100 - row.wf1, "gap": row.gap, "epoch": row.evaluation}
            if scheduler.on_trial_result(trial, result) == "STOP" and curve > PAPER:
                break


def in_the_unit_cube(draw: Draw) -> np.ndarray:
    """Every recorded setting. A choice is one column for each value, and an unused number is in the middle."""
    spec, rows = draw.recording.info.spec, []
    for values in map(spec.values().__or__, draw.recording.settings):
        rows.append([])
        for key, span in spec.space.items():
            if isinstance(span, Range):
                rows[-1].append(max(span.share(values[key]), 0) if is_used(key, values) else 0.5)
            else:
                rows[-1] += [values[key] == choice and is_used(key, values) for choice in span[len(span) == 2 :]]
    return np.array(rows, dtype=float)


def qlognehvi(draw: Draw, seed: int, trials: int) -> Spent:
    """BoTorch, with a fitted noise level and Ax's five first trials. It rates every recorded setting that is left."""
    import torch
    from botorch.acquisition.multi_objective.logei import qLogNoisyExpectedHypervolumeImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.sampling import SobolQMCNormalSampler
    from gpytorch.mlls import ExactMarginalLogLikelihood

    warnings.simplefilter("ignore")
    torch.manual_seed(seed)
    places, had, random = torch.from_numpy(in_the_unit_cube(draw)), [], np.random.default_rng([seed, 1])
    origin = [draw.front(draw.rows[ERM]).min_wf1, -REFERENCE_GAP]  # so a collapsed model earns nothing

    def pick(left: list[int]) -> int:
        if len(had) < 5:
            return random.choice(left)
        model = SingleTaskGP(places[had], torch.from_numpy(np.array([told(draw, curve)[0] for curve in had]) * [1, -1]))
        fit_gpytorch_mll(
            ExactMarginalLogLikelihood(model.likelihood, model), optimizer_kwargs={"options": {"maxiter": 30}}
        )
        sampler = SobolQMCNormalSampler(torch.Size([32]))
        gain = qLogNoisyExpectedHypervolumeImprovement(model, origin, places[had], sampler)
        with torch.no_grad():
            return left[int(gain(places[left, None]).argmax())]

    for curve in curves(draw, pick):
        yield from draw.rows[curve]
        had.append(curve)


NEITHER = "raysearch with neither stopping nor TPE"
RIVALS = {
    "random": at_random,
    "tpe": tpe,
    "moasha": partial(moasha, grace=1),
    "moasha, grace 2": partial(moasha, grace=2),
    "qlognehvi": qlognehvi,
}
METHODS: dict[str, Callable[[Draw, int, int], Spent]] = {
    "raysearch": ours,
    **RIVALS,
    "raysearch with stopping": partial(ours, **{"search.early_stopping": True}),
    "raysearch with stopping and no TPE": partial(ours, **{"search.sampler": "random", "search.early_stopping": True}),
    NEITHER: partial(ours, **{"search.sampler": "random"}),
}
