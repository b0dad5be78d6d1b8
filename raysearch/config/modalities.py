"""The ways in which a probe can weigh what it hears against what it reads."""

from typing import Literal

from raysearch.config.space import Settings

Modality = Literal["speech", "words", "both"]


def weighing(speech: float, words: float) -> Settings:
    return {"model.modality": "multimodal", "model.probe.speech_weight": speech, "model.probe.words_weight": words}


# A modality that says little costs little at a low weight, since its weights are then shrunk that much more.
WEIGHINGS: dict[Modality, list[Settings]] = {
    "speech": [{}],
    "words": [weighing(speech=0.0, words=1.0) | {"train.copies": None}],
    "both": [weighing(speech=1.0, words=1.0), weighing(speech=0.3, words=1.0), weighing(speech=1.0, words=0.3)],
}
