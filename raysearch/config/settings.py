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
CORRECTIONS = {*_NO_CORRECTIONS, "objective.target_shares"}


def identity(spec: Spec, settings: Settings) -> str:
    """Equal for two settings exactly when they would train alike."""
    return json.dumps(spec.with_settings(settings).effective(), sort_keys=True)


def uncorrected(spec: Spec) -> Settings:
    """What turns the spec's own corrections for skew off."""
    own = spec.objective.model_dump()
    return {key: value for key, value in _NO_CORRECTIONS.items() if own[key.partition(".")[2]] != value}


def references(spec: Spec) -> dict[Role, Settings]:
    """What every other setting is compared with. Both have the spec's training, whole and with no correction."""
    whole: Settings = {"objective.branch_at": None} if spec.objective.branch_at else {}
    if spec.objective.gap_within != "language":
        whole["objective.gap_within"] = "language"
    return {"erm": ERM | uncorrected(spec), "paper": PAPER | uncorrected(spec) | whole}


def training_of(settings: Settings) -> Settings:
    """The part that is no fairness term."""
    return {key: value for key, value in settings.items() if not key.startswith("objective.")}


def counterpart(spec: Spec, settings: Settings) -> Settings:
    """ERM with the same model and training, without which a gain from tuning those would pass for the objective's."""
    return references(spec)["erm"] | training_of(settings)


def role_of(spec: Spec, settings: Settings) -> Role | None:
    own = identity(spec, settings)
    if own == identity(spec, counterpart(spec, settings)):
        return "erm"
    return "paper" if own == identity(spec, references(spec)["paper"]) else None


def random_settings(spec: Spec, count: int, seed: int = 0) -> list[Settings]:
    base, chance = spec.values(), random.Random(seed)

    def pick(key: str) -> object:
        if isinstance(span := spec.space[key], list):
            return chance.choice(span)
        value = span.at(chance.random())
        return round(value) if spec.takes(key, int) else value

    return [draw(spec.space, base, pick) for _ in range(count)]
