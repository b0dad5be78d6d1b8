"""Hypervolume against epochs spent, on the recorded learning curves of real searches.

    python -m benchmarks.sampler RUN... [--space SPEC] [--seeds 40] [--trials 24] [--json]

Record the runs on one corpus with the space of SPEC (`cpu.yaml`) and `--set search.early_stopping=false`, or take the
`same-trials-*/run` folders of `search.py --work`. Settings get the curve of the nearest recorded trial that has the
same choices. Each run's ERM serves in turn. Every method begins with ERM and the paper's settings, and has `trials`
times a trial's epochs. MOASHA needs `pip install '.[bench]'`.
"""

import argparse
import contextlib
import datetime
import itertools
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from benchmarks.search import SPEC
from raysearch.analysis.front import Front, Point
from raysearch.config.loading import load_spec
from raysearch.config.settings import ERM, PAPER
from raysearch.config.space import Range, Settings, is_used
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import RunInfo
from raysearch.search.policy.ledger import Ledger
from raysearch.search.policy.sampler import Sampler, ask
from raysearch.search.policy.stopping import Stopper

Spent = Iterator[tuple[float, Point]]  # each checkpoint that a method gets, and the epochs that it paid for it


class Curves:
    def __init__(
        self, info: RunInfo, recorded: list[tuple[Settings, list[Point]]], own: dict[int, list[Point]]
    ) -> None:
        self.info, self._recorded, self._own, self._base = info, recorded, own, info.spec.values()

    def _distance(self, a: Settings, b: Settings) -> float:
        total, a, b = 0.0, self._base | a, self._base | b
        for key, span in self.info.spec.space.items():
            if not isinstance(span, Range):
                total += 100 * (a[key] != b[key])
            elif is_used(key, a) and is_used(key, b):
                low, high, x, y = (np.log(v) if span.log else v for v in (span.low, span.high, a[key], b[key]))
                total += ((x - y) / (high - low)) ** 2
        return total

    def of(self, number: int, settings: Settings) -> list[Point]:
        """While lambda is still 0, a trial is this table's ERM."""
        rows = self._own.get(number) or min(self._recorded, key=lambda entry: self._distance(settings, entry[0]))[1]
        same = len(list(itertools.takewhile(lambda row: row.lambda_ == 0, rows)))
        rows = self._own[0][:same] + [row.model_copy(update={"stretch": None}) for row in rows[same:]]
        return [row.model_copy(update={"trial": number, "role": "erm" if number == 0 else None}) for row in rows]

    def front(self, rows: list[Point]) -> Front:
        return Front.of_rows(self._own[0] + rows, self.info)


def ours(curves: Curves, seed: int, share: bool = True, stop: bool = True) -> Spent:
    spec = curves.info.spec.with_settings({"search.seed": seed, "search.early_stopping": None if stop else False})
    ledger = Ledger(curves.info.model_copy(update={"spec": spec}))
    sampler, stopper = Sampler(ledger), Stopper(ledger)
    for number in itertools.count():
        settings = (ERM, PAPER)[number] if number < 2 else sampler.sample(number)
        ledger.add_trial(ledger.info.new_trial(number, settings))
        for row in curves.of(number, settings):
            ledger.rows[number].append(row)
            yield not (share and number and row.stretch), row
            if stopper.verdict(number):
                break
        ledger.ended.add(number)


def with_optuna(curves: Curves, seed: int, kind: Any) -> Spent:
    """With Optuna's defaults, and told each trial's best checkpoint as ours is."""
    spec = curves.info.spec
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=kind(seed=seed))
    for number in itertools.count():
        settings = (ERM, PAPER)[number] if number < 2 else ask(study, spec)
        rows = curves.of(number, settings)
        yield from ((1, row) for row in rows)
        if number >= 2:
            best = max(rows, key=curves.front([]).worth)
            study.tell(number - 2, [best.wf1, best.gap])


def moasha(curves: Curves, seed: int, grace: int) -> Spent:
    """It draws at random, which is done here so that keys stay conditional on the mode."""
    from syne_tune.backend.trial_status import Trial as TheirTrial
    from syne_tune.optimizer.schedulers.multiobjective.moasha import MOASHA

    spec = curves.info.spec
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    scheduler = MOASHA(
        {}, ["error", "gap"], True, "epoch", max_t=spec.train.epochs, grace_period=grace, random_seed=seed
    )
    for number in itertools.count():
        trial = TheirTrial(number, {}, datetime.datetime.now())
        scheduler.on_trial_add(trial)
        for row in curves.of(number, (ERM, PAPER)[number] if number < 2 else ask(study, spec)):
            yield 1, row
            result = {"error": 100 - row.wf1, "gap": row.gap, "epoch": row.evaluation}
            if scheduler.on_trial_result(trial, result) == "STOP" and number >= 2:
                break


METHODS: dict[str, Callable[[Curves, int], Spent]] = {
    "raysearch": ours,
    "tpe": partial(with_optuna, kind=optuna.samplers.TPESampler),
    "random": partial(with_optuna, kind=optuna.samplers.RandomSampler),
    "moasha": partial(moasha, grace=1),
    "moasha, grace 2": partial(moasha, grace=2),
    "raysearch without sharing": partial(ours, share=False),
    "raysearch without stopping": partial(ours, stop=False),
}


def hypervolumes(curves: Curves, spent: Spent, budget: int) -> np.ndarray:
    """After 0, 1, ... `budget` epochs."""
    found, rows, epochs = np.zeros(budget + 1), [], 0
    for cost, row in itertools.islice(spent, 10 * budget):
        if (epochs := epochs + int(cost)) > budget:
            break
        rows = curves.front([*rows, row]).members
        found[epochs:] = Front(rows, curves.info.guessing_wf1, 0).hypervolume
    return found


def tables(locations: list[str], source: Path, trials: int) -> list[Curves]:
    runs = [RunFolder.open(location) for location in locations]
    if any(end.reason in ("dominated", "collapsed") for run in runs for end in run.trial_ends().values()):
        raise SystemExit("A run has trials that were stopped early. Record it with --set search.early_stopping=false.")
    space = load_spec(source, {}).space
    spec = runs[0].info.spec.with_settings({"space": space, "search.include": [], "search.trials": trials})
    curves = [Front.of_run(run).by_trial() for run in runs]
    recorded = [(rows[0].settings, rows) for own in curves for number, rows in own.items() if number > 0]
    info = runs[0].info.model_copy(update={"spec": spec.with_settings({"search.sampler": "tpe"})})
    return [Curves(info, recorded, {0: own[0], 1: own[1]}) for own in curves]


def benchmark(locations: list[str], source: Path, seeds: int, trials: int) -> dict[str, Any]:
    every = tables(locations, source, trials)
    budget = trials * every[0].info.spec.train.epochs
    found = {
        name: np.array([hypervolumes(c, method(c, s), budget) for s, c in zip(range(seeds), itertools.cycle(every))])
        for name, method in METHODS.items()
    }
    target, half = found["tpe"][:, -1].mean(), budget // 2

    def figures(volumes: np.ndarray) -> dict[str, Any]:
        reached = np.flatnonzero(volumes.mean(axis=0) >= target)
        return {
            "epochs_to_tpes_final": int(reached[0]) if len(reached) else None,
            "at_half": volumes[:, half].mean(),
            "standard_error_at_half": volumes[:, half].std(ddof=1) / seeds**0.5,
            "final": volumes[:, -1].mean(),
            "by_epoch": volumes.mean(axis=0).round(1).tolist(),
        }

    return {"epochs": budget, "seeds": seeds, "methods": {name: figures(volumes) for name, volumes in found.items()}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", metavar="RUN")
    parser.add_argument("--space", type=Path, default=SPEC, metavar="SPEC")
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with contextlib.redirect_stdout(sys.stderr):
        found = benchmark(arguments.runs, arguments.space, arguments.seeds, arguments.trials)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    print(f"Mean hypervolume at half of {found['epochs']} epochs, and at the end; epochs to TPE's final one:")
    for name, own in found["methods"].items():
        at_half = f"{own['at_half']:.0f} ± {own['standard_error_at_half']:.0f}"
        print(f"{name:28}{at_half:>12}{own['final']:8.0f}{own['epochs_to_tpes_final'] or '-':>6}")


if __name__ == "__main__":
    main()
