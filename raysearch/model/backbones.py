"""The backbone that a spec names."""

from raysearch.config.sections import Model
from raysearch.model.backbone import Backbone
from raysearch.model.composed import Composed
from raysearch.model.speech_llms import Qwen2Audio, Voxtral


def backbone_for(settings: Model) -> Backbone:
    if settings.backbone == "composed":
        return Composed(settings)
    return Qwen2Audio(settings) if settings.backbone == "qwen2-audio" else Voxtral(settings)
