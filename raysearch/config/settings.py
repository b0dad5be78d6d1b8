"""A setting is a point in the space, which a trial trains. Some settings have a role."""

import json
import random
from typing import Literal

from raysearch.config.space import Settings, draw
from raysearch.config.spec import Spec

Role = Literal["erm", "paper", "head", "plain_head"]
ERM: Settings = {"objective.mode": "fixed", "objective.lambda": 0.0}
PAPER: Settings = {
    "objective.mode": "adaptive",
    "objective.epsilon": 0.02,
    "objective.lambda_max": 10.0,
    "objective.power": 2.0,
    "objective.step_size": 1.0,
    "objective.dev_gap": "loss",
}
_NO_CORRECTIONS: Settings = {"objective.logit_adjustment": 0.0, "objective.reweigh": False}
SEED = "train.seed"
CORRECTIONS = {*_NO_CORRECTIONS, "objective.target_shares"}


def identity(spec: Spec, settings: Settings) -> str:
    """Return a text that is equal for two settings exactly when they would train alike."""
    return json.dumps(spec.with_settings(settings).effective(), sort_keys=True)


def uncorrected(spec: Spec) -> Settings:
    """Return the settings that turn the spec's own corrections for skew off."""
    objective = spec.objective.model_dump()
    return {key: off for key, off in _NO_CORRECTIONS.items() if objective[key.removeprefix("objective.")] != off}


def references(spec: Spec) -> dict[Role, Settings]:
    """Return the settings of ERM and of the paper, with which every other setting is compared.

    Both have the spec's model and training. Neither branches, and neither corrects for skew.
    """
    as_published: Settings = {"objective.branch_at": None} if spec.objective.branch_at else {}
    if spec.objective.gap_within != "language":
        as_published["objective.gap_within"] = "language"
    return {"erm": ERM | uncorrected(spec), "paper": PAPER | uncorrected(spec) | as_published}


def training_of(settings: Settings) -> Settings:
    """Return the settings that are not the objective's."""
    return {key: value for key, value in settings.items() if not key.startswith("objective.")}


def counterpart(spec: Spec, settings: Settings) -> Settings:
    """Return ERM with the same model and training, so that a gain from those cannot pass for the objective's."""
    return references(spec)["erm"] | training_of(settings)


def without_seed(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key != SEED}


def role_of(spec: Spec, settings: Settings) -> Role | None:
    """Return which of the two references these settings train as, if either."""
    trains_as = identity(spec, settings)
    if trains_as == identity(spec, counterpart(spec, settings)):
        return "erm"
    if trains_as == identity(spec, references(spec)["paper"]):
        return "paper"
    return None


def random_settings(spec: Spec, count: int, seed: int = 0) -> list[Settings]:
    """Draw `count` points of the spec's space at random."""
    base = spec.values()
    generator = random.Random(seed)

    def pick(key: str) -> object:
        span = spec.space[key]
        if isinstance(span, list):
            return generator.choice(span)
        value = span.at(generator.random())
        return round(value) if spec.takes(key, int) else value

    return [draw(spec.space, base, pick) for _ in range(count)]
