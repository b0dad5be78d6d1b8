"""Whether the study finds a planted effect, and how often it calls a setting without one beyond noise.

python -m benchmarks.study [--runs 100] [--designs probes grid sampled]

The models are simulated. They answer 1,600 clips of 20 speakers, and err on mostly the same clips. One setting lifts
the men's accuracy from 60% to 72%, where the women have 74%. A fine-tuned model also has luck of its own, with a
standard deviation of 2 points for both genders together and of 1 for each.
"""

import argparse
import json
from collections.abc import Callable

import numpy as np
import optuna
import pyarrow as pa
from scipy import special

from raysearch.config.loading import load_spec
from raysearch.config.plan import Plan
from raysearch.config.probe_plan import ProbePlan
from raysearch.config.space import Settings, is_used
from raysearch.config.spec import Spec
from raysearch.config.sweeps import sweeps_of
from raysearch.corpus.utterances import Utterance
from raysearch.results.front import Point
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.study.effects import Effect
from raysearch.results.study.outcomes import Outcome
from raysearch.results.study.sampled import sampled_effects
from raysearch.results.study.study import strongest_first
from raysearch.results.study.swept import swept_effect
from raysearch.runs.records import FIRST_PROBE
from raysearch.search.policy.sampler import ask

LABELS = np.array(["anger", "joy", "neutral", "sadness"])
CLIPS = 1600
SPEAKERS = 20
AGREEMENT = 0.95  # the correlation between two models in which clips they find hard
# For each key that can be planted, how much of the full effect a value has.
PLANTED: dict[str, Callable[[object], float]] = {
    "objective.logit_adjustment": lambda value: min(value, 1),
    "objective.epsilon": lambda value: value > 0.1,
    "objective.power": lambda value: value == 1,
    "model.probe.layers": lambda value: value == "upper",
}


class World:
    """One simulated corpus, and models that answer it."""

    def __init__(self, spec: Spec, planted: str, seed: int) -> None:
        self._spec = spec
        self._planted = planted
        self._random = np.random.default_rng(seed)
        speaker = np.arange(CLIPS) % SPEAKERS
        self._is_male = speaker % 2 == 1
        self._label = np.arange(CLIPS) // SPEAKERS % len(LABELS)
        self._hardness = self._random.normal(size=CLIPS)
        self._of_speaker = self._random.normal(0, 0.05, SPEAKERS)[speaker]
        self._wrong = (self._label + self._random.integers(1, len(LABELS), CLIPS)) % len(LABELS)
        self._answers: dict[str, pa.Table] = {}
        genders = np.where(self._is_male, "male", "female").tolist()
        labels = LABELS[self._label].tolist()
        utterances = [Utterance(str(n), "", labels[n], genders[n], speaker=f"s{speaker[n]}") for n in range(CLIPS)]
        self.split = SplitMetrics(utterances, spec, self._answers.__getitem__)

    def model(self, settings: Settings, is_probe: bool) -> Point:
        values = self._spec.values() | settings
        lift = PLANTED[self._planted](values[self._planted]) if is_used(self._planted, values) else 0
        accuracies = np.array([0.74, 0.6 + 0.12 * lift])
        if not is_probe:
            accuracies += self._random.normal(0, 0.02) + self._random.normal(0, 0.01, 2)
        chance = np.clip(accuracies[self._is_male.astype(int)] + self._of_speaker, 0.01, 0.99)
        hardness = np.sqrt(AGREEMENT) * self._hardness + np.sqrt(1 - AGREEMENT) * self._random.normal(size=CLIPS)
        answers = np.where(hardness < special.ndtri(chance), self._label, self._wrong)

        trial = len(self._answers) + (FIRST_PROBE if is_probe else 0)
        row = Point.model_construct(trial=trial, evaluation=1, settings=settings)
        self._answers[row.name] = pa.table({"prediction": LABELS[answers]})
        figures = self.split.figures(row.name)
        return row.model_copy(update={"wf1": figures.score, "gap": figures.gap})


def probes(planted: str, seed: int) -> list[Effect]:
    """The sweeps of `recommended-cpu`."""
    plan = ProbePlan(load_spec("recommended-cpu"))
    world = World(plan.spec, planted, seed)
    points = {plan.identity(point.settings): point.settings for sweep in plan.sweeps for point in sweep.points}
    outcomes = {name: Outcome(settings, {0: world.model(settings, True)}) for name, settings in points.items()}
    return [swept_effect(sweep, outcomes, plan.identity, world.split, "probe") for sweep in plan.sweeps]


def grid(planted: str, seed: int) -> list[Effect]:
    """The grid of `ablation`, with its three seeds."""
    plan = Plan(load_spec("ablation"))
    world = World(plan.spec, planted, seed)
    outcomes = {
        plan.identity(settings): Outcome(settings, {repeat: world.model(settings, False) for repeat in range(3)})
        for settings in plan.listed
    }
    sweeps = sweeps_of(plan.spec, plan.identity)
    return [swept_effect(sweep, outcomes, plan.identity, world.split, "fine_tuned") for sweep in sweeps]


def sampled(planted: str, seed: int) -> list[Effect]:
    """The 24 trials of `paper`: its references, and then what TPE draws from the results so far."""
    plan = Plan(load_spec("paper"))
    world = World(plan.spec, planted, seed)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6, multivariate=True, group=True)
    study = optuna.create_study(directions=["maximize", "minimize"], sampler=sampler)
    outcomes = [Outcome(settings, {0: world.model(settings, False)}) for settings in plan.listed]
    while len(outcomes) < plan.budget:
        settings = ask(study, plan.spec)
        row = world.model(settings, False)
        study.tell(len(study.trials) - 1, [row.score, row.gap])
        outcomes.append(Outcome(settings, {0: row}))
    return sampled_effects(plan.spec, outcomes, world.split)


DESIGNS = {
    "probes": (probes, list(PLANTED)),
    "grid": (grid, ["objective.power"]),
    "sampled": (sampled, ["objective.power"]),
}


def measure(design: str, runs: int) -> dict[str, float]:
    """Return three shares, in per cent, and the number of settings without an effect that the last is taken over."""
    effects_of, keys = DESIGNS[design]
    named_first = []
    found = []
    false_alarms = []
    for seed in range(runs):
        planted = keys[seed % len(keys)]
        effects = strongest_first(effects_of(planted, seed))
        named_first.append(effects[0].setting == planted)
        found.append(any(effect.beyond_noise for effect in effects if effect.setting == planted))
        false_alarms += [effect.beyond_noise for effect in effects if effect.setting != planted]
    return {
        "named_first": 100 * np.mean(named_first),
        "called_beyond_noise": 100 * np.mean(found),
        "false_alarms": 100 * np.mean(false_alarms),
        "settings_without_effect": len(false_alarms),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    given = parser.parse_args()
    print(json.dumps({design: measure(design, given.runs) for design in given.designs}, indent=1))


if __name__ == "__main__":
    main()
