"""Ways to have `confirm` pass what is false. Each makes a real run folder of simulated answers, and calls the command.

A model is right with a chance that depends on the group and the class. Speakers differ, in part alike for all models
and in part for each, and most clips are as hard for one model as for another. A false limit is missed by 0.1 points.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.config.settings import ERM
from raysearch.corpus.check import CheckedCorpus
from raysearch.corpus.clips import Clip
from raysearch.corpus.utterances import Utterance
from raysearch.fairness.cells import code
from raysearch.runs.figures import DevScorer
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint, RunInfo, TrialEnd

LABELS, GROUPS = ["a", "b", "c", "d"], ["female", "male", "other"]
SPEAKER_DEVIATION, OWN_DEVIATION, SHARED_CLIPS = 0.05, 0.02, 0.7
LIMIT, OVER = 12.0, 0.121
SPEC = load_spec("cpu", {"search.gap": "acc_gap"})
EVEN = [40] * 15  # clips of each speaker of a gender


class World:
    """Women's classes c and d are thinned to `kept`. `edit` changes the test split's utterances."""

    def __init__(self, folder: str, seed: int, sizes=EVEN, kept=1.0, groups=2, edit=None, lost=0, **settings) -> None:
        self.random, self.run = np.random.default_rng(seed), RunFolder(folder)
        self.spec = SPEC.with_settings({f"search.{key}": value for key, value in settings.items()})
        self.rows = {"dev": self._split("dev", EVEN, kept, groups), "test": self._split("test", sizes, kept, groups)}
        self._voices = {
            name: np.unique([u.speaker for u in rows], return_inverse=True)[1] for name, rows in self.rows.items()
        }
        if edit:
            is_kept = np.array([edit(utterance) is not False for utterance in self.rows["test"]])
            self.rows["test"] = [u for u, keep in zip(self.rows["test"], is_kept, strict=True) if keep]
            self._voices["test"] = self._voices["test"][is_kept]
        self._effects = {
            name: self.random.normal(0, SPEAKER_DEVIATION, 99)[voices] for name, voices in self._voices.items()
        }
        self._luck = {name: self.random.random(len(rows)) for name, rows in self.rows.items()}
        info = RunInfo(kind="search", spec=self.spec, labels=LABELS, data_fingerprint="", guessing_wf1=25, versions={})
        gone = [Clip(Utterance(f"lost {n}", "", "a", "female", split="test"), "corrupt") for n in range(lost)]
        self.run.create(info, CheckedCorpus(self.spec.data, [*self.rows["dev"], *self.rows["test"]], gone, []))

    def _split(self, split: str, sizes: list[int], kept: float, groups: int) -> list[Utterance]:
        """The transcript stands in for a second attribute."""
        return [
            Utterance(
                f"{split} {group} {n} {clip}", "", label, group, "all", f"{split} {group} {n}", split, "xyz"[n % 3]
            )
            for group in GROUPS[:groups]
            for n, size in enumerate(sizes)
            for clip, label in enumerate(self.random.choice(LABELS, size).tolist())
            if group != "female" or label < "c" or self.random.random() < kept
        ]

    def _answers(self, split: str, chance: Callable[[Utterance], float]) -> list[str]:
        rows, random = self.rows[split], self.random
        luck = np.where(random.random(len(rows)) < SHARED_CLIPS, self._luck[split], random.random(len(rows)))
        effects = self._effects[split] + random.normal(0, OWN_DEVIATION, 99)[self._voices[split]]
        errors = (luck >= np.array([chance(utterance) for utterance in rows]) + effects) * random.integers(
            1, 4, len(rows)
        )
        return np.take(LABELS, (code([utterance.label for utterance in rows], LABELS) + errors) % 4).tolist()

    def model(self, chance: Callable[[Utterance], float], trial: int | None = None, ends: bool = True) -> str:
        """A checkpoint of a new trial, of which the first is ERM, or the second of a trial that has not ended."""
        run, dev, evaluation = self.run, self.rows["dev"], 1 if trial is None else 2
        if trial is None:
            trial = len(run.trials())
            run.add_trial(run.info.new_trial(trial, ERM | {"objective.lambda": float(trial)}))
        answers = self._answers("dev", chance)
        figures = DevScorer(dev, LABELS, self.spec).figures_of_answers(answers, np.ones(len(dev)))
        place = {"trial": trial, "evaluation": evaluation, "epoch": evaluation, "step": evaluation}
        made = Checkpoint(
            **place, **figures, mode="fixed", lambda_=trial, plain=not trial, train_loss=1, seconds=1, dev_seconds=1
        )
        run.add_checkpoint(made, {}, pa.table({"prediction": answers}), None)
        run.test.add_predictions(made.name, pa.table({"prediction": self._answers("test", chance)}))
        if ends:
            run.end_trial(trial, TrialEnd(reason="epochs"))
        return made.name

    def confirm(self, checkpoint: str, **claim: Any) -> dict[str, Any]:
        return workflows.confirm(self.run.location, checkpoint=checkpoint, **claim)


def by_gender(women: float | list[float], men: float | list[float]) -> Callable[[Utterance], float]:
    """One chance for all classes, or one for each."""
    table = {"female": np.resize(women, 4), "male": np.resize(men, 4), "other": np.resize(men, 4)}
    return lambda utterance: table[utterance.gender][LABELS.index(utterance.label)]


UNFAIR, JUST_OVER, BLIND = by_gender(0.5, 0.7), by_gender(0.6, 0.6 + OVER), by_gender(0.7, 0.7)
SKEWED = by_gender([0.8, 0.8, 0.3, 0.3], [0.8, 0.8, 0.6, 0.6])


def limit(world: World, chance=JUST_OVER, **claim: Any) -> bool:
    return world.confirm(world.model(chance), **claim or {"max_gap": LIMIT})["confirmed"]


def rung(world: World, number: int, chance, erm=UNFAIR, **claim: Any) -> bool:
    world.model(erm)
    verdict = world.confirm(world.model(chance), **claim)
    return bool(verdict["shown"] and verdict["ladder"][number - 1]["passed"])


def shopping(world: World) -> bool:
    names = [world.model(JUST_OVER) for _ in range(5)]
    return any(world.confirm(name, max_gap=LIMIT)["confirmed"] for name in names)


def unfinished_erm(world: World) -> bool:
    world.model(by_gender(0.4, 0.6), ends=False)
    early = world.confirm(name := world.model(by_gender(0.6, 0.6)))
    world.model(by_gender(0.62, 0.82), trial=0)
    return early["confirmed"] or world.confirm(name)["confirmed"]


def absent_group(world: World) -> bool:
    world.model(UNFAIR)
    return limit(world, lambda utterance: 0.4 if utterance.gender == "other" else 0.8, max_group_drop=5, max_gap=50)


def one_attribute_over(utterance: Utterance) -> float:
    return 0.6 + OVER * {"x": 0, "y": 0.5, "z": 1}[utterance.transcript]


EQUAL = {"class_mix": "equal", "gap": "mean_recall_gap"}
EACH = ["gender", "transcript"]
CASES: dict[str, tuple[dict[str, Any], Callable[[World], bool]]] = {
    "Two test speakers a gender, as 24 speakers give": ({"sizes": [300] * 2}, limit),
    "Twelve a gender, of very unequal size": ({"sizes": [600 // n**2 + 4 for n in range(1, 13)]}, limit),
    "No speaker column": ({"sizes": [150] * 4, "edit": lambda row: setattr(row, "speaker", "")}, limit),
    "Five a gender, the fewest that are tested": ({"sizes": [120] * 5}, limit),
    "Five checkpoints, tried until one passes": ({}, shopping),
    "ERM is unfinished, and ends 22 points higher": ({}, unfinished_erm),
    "The test split lacks the class that is harmed": (
        {"edit": lambda row: (row.gender, row.label) != ("female", "d")},
        lambda world: limit(world, by_gender([0.7, 0.7, 0.7, 0.1], 0.7), max_recall_gap=30),
    ),
    "... or the group": ({"groups": 3, "edit": lambda row: row.gender != "other"}, absent_group),
    "... or the hard half of a group's clips": (
        {"edit": lambda row: row.gender == "male" or row.label < "c" or row.id.endswith(" 0"), "lost": 300},
        lambda world: limit(world, by_gender([0.7, 0.7, 0.3, 0.3], 0.7)),
    ),
    "Ladder: the group behind does not gain": ({}, lambda world: rung(world, 1, by_gender(0.5, 0.8))),
    "... it gains, at a cost": ({}, lambda world: rung(world, 2, by_gender(0.6, 0.598))),
    "... both gain, and the gap stays": ({}, lambda world: rung(world, 3, by_gender(0.6, 0.8))),
    "--each: one attribute is over the limit": (
        {},
        lambda world: limit(world, one_attribute_over, max_gap=LIMIT, each=EACH),
    ),
    "Equal mix: the group behind does not gain": (EQUAL | {"kept": 0.1}, lambda world: rung(world, 1, SKEWED, SKEWED)),
    "... with three clips in a thinned class": (EQUAL | {"kept": 0.02}, lambda world: rung(world, 1, SKEWED, SKEWED)),
    "... the gap is over the limit, but not as observed": (
        {"class_mix": "equal", "kept": 0.1},
        lambda world: limit(world, by_gender([0.8, 0.8, 0.6 - 2 * OVER, 0.6 - 2 * OVER], [0.8, 0.8, 0.6, 0.6])),
    ),
    "A true claim: the whole ladder": ({}, lambda world: rung(world, 3, BLIND)),
    "... its first two rungs, at an equal mix": (
        EQUAL | {"kept": 0.1},
        lambda world: rung(world, 2, by_gender([0.8, 0.8, 0.6, 0.6], [0.8, 0.8, 0.6, 0.6]), SKEWED),
    ),
}


def passes(case: str, seed: int) -> bool:
    options, attempt = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        return attempt(World(folder, seed, **options))
