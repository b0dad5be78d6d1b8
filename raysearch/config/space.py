"""The search space: which keys vary, over what, and in which modes they matter."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from pydantic import model_validator

from raysearch.config.sections import FINE_TUNED, ON_ANY_ENCODER, PUBLISHED
from raysearch.objectives import Objective, objective_for
from raysearch.schema import Section
from raysearch.user_code import is_import_path

Settings = dict[str, Any]  # dotted key to value: what sets one trial apart from the spec

DECIDING = ("objective.mode", "model.backbone", "model.modality", "model.train_encoder")  # which other keys are used
_OF_THE_ENCODER = {f"model.{name}" for name in ("backbone", "name", "encoder", "encoder_layers", "dtype")}
_OF_WORDS = {f"model.probe.{name}" for name in ("speech_weight", "words_weight", "words_layers", "words_language")}
_OF_SPEECH = {"model.probe.layers", "model.probe.pooling"}
_ONLY_FOR = {
    "model.name": set(PUBLISHED),
    "model.train_projector": set(PUBLISHED),
    "model.encoder": set(ON_ANY_ENCODER),
    "model.encoder_layers": set(ON_ANY_ENCODER),
    "model.linear_head": set(ON_ANY_ENCODER),
    "model.window_seconds": {"classifier"},
    "model.lm": {"composed"},
    "model.lm_layers": {"composed"},
    "model.audio_tokens": {"composed"},
    "model.prompt": set(FINE_TUNED) - {"classifier"},
    "model.answer_loss": set(FINE_TUNED) - {"classifier"},
}


class Range(Section):
    """A range of numbers to search, from `low` to `high`. With `log`, values are drawn on a logarithmic scale."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g})")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must start above 0, but low is {self.low:g}")
        return self

    def share(self, value: float) -> float:
        """Return how far the value lies from `low` to `high`. This is the inverse of `at`.

        A value that no log range has, such as ERM's lambda of 0, is placed below every other.
        """
        if not self.log:
            return (value - self.low) / (self.high - self.low)
        return math.log(value / self.low) / math.log(self.high / self.low) if value > 0 else -0.5

    def at(self, share: float) -> float:
        """The value that lies this far from `low` to `high`."""
        return self.low * (self.high / self.low) ** share if self.log else self.low + share * (self.high - self.low)


def _objective_in(values: Mapping[str, Any]) -> Objective:
    """Return the objective that these values describe.

    The user's own objective is not imported here. It is replaced by one that has only the settings common to all.
    """
    section = {key.removeprefix("objective."): value for key, value in values.items()}
    if is_import_path(section["mode"]):
        section["mode"] = "balanced"
    return objective_for(section)


def _is_used_in_training(key: str, values: Mapping[str, Any]) -> bool:
    backbone = values["model.backbone"]
    reads_words = values["model.modality"] == "multimodal" and values["model.probe.words_weight"] > 0
    if key in _OF_WORDS and not reads_words:
        return False
    if key in _OF_SPEECH and reads_words and values["model.probe.speech_weight"] == 0:
        return False
    if backbone == "probe" and key in ("model.modality", "model.lm", "model.max_transcript_tokens"):
        return reads_words
    if key.startswith("model.probe."):
        is_started_from = values["model.linear_head"] != "reference" and backbone not in PUBLISHED
        return backbone == "probe" or (is_started_from and key != "model.probe.encoder_of")
    if key == "train.copies":
        return True
    if backbone == "probe":
        return key in _OF_THE_ENCODER and _is_used_in_training(
            key, {**values, "model.backbone": values["model.probe.encoder_of"]}
        )
    if key in ("model.max_transcript_tokens", "train.gender_swap"):
        return bool(values["model.modality"] == "multimodal")
    if key == "model.answer_loss" and values["model.linear_head"] == "start" and backbone == "composed":
        return False  # the probe knows only the labels
    if key == "train.patience":
        return not values["data.folds"]
    if backbone == "classifier" and key.startswith(("model.lora.", "model.gradient_checkpointing")):
        return bool(values["model.train_encoder"])
    return backbone in _ONLY_FOR.get(key, FINE_TUNED) or is_import_path(backbone)  # the user's own may read any key


def is_used(key: str, values: Mapping[str, Any]) -> bool:
    """Whether `key` can affect a trial that has these values."""
    section, _, name = key.partition(".")
    if section != "objective":
        return _is_used_in_training(key, values)
    if name == "mode":
        return True
    if name == "branch_at":
        return _objective_in(values).has_term and values["model.backbone"] != "probe"
    mode = values["objective.mode"]
    if is_import_path(mode) and name not in Objective.Settings.model_fields:
        return name in values["code"].get(mode, {}).get("settings", ())
    return _objective_in(values).uses(name)


def draw(space: Collection[str], base: Settings, pick: Callable[[str], Any]) -> Settings:
    """Draw a point of the space, using `pick`. The keys that decide which others are used are picked first."""
    settings = {key: pick(key) for key in DECIDING if key in space}
    objective_keys = [f"objective.{name}" for name in _objective_in(base | settings).settings.model_dump()]
    for key in dict.fromkeys([*objective_keys, *sorted(space)]):
        if key in space and key not in settings and is_used(key, base | settings):
            settings[key] = pick(key)
    return settings
