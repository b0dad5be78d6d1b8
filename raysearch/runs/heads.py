"""The linear heads of a search. Each is one checkpoint, and counts among neither the trials nor their budget."""

from dataclasses import dataclass

from raysearch.config.settings import ERM, Role
from raysearch.config.space import Settings

WEIGHTS = "speech.safetensors"  # where every checkpoint keeps what is no adapter
_ALONE: Settings = {
    "model.linear_head": "alone",
    "model.modality": "unimodal",
    "model.train_encoder": False,
    "model.load_in_4bit": False,
    "model.lora.targets": None,
}
_PLAIN: Settings = ERM | {"objective.logit_adjustment": 0.0, "objective.reweigh": False}
_CORRECTED: Settings = _PLAIN | {"objective.logit_adjustment": 1.0, "objective.target_shares": "fullest"}


@dataclass(frozen=True)
class Head:
    name: str
    role: Role
    settings: Settings


# By the number that stands in their records where a trial's would.
HEADS = {-2: Head("head-plain", "plain_head", _PLAIN | _ALONE), -1: Head("head", "head", _CORRECTED | _ALONE)}


def is_head(checkpoint: str) -> bool:
    return any(head.name == checkpoint for head in HEADS.values())
