"""The backbone that a spec names."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from raysearch import user_code
from raysearch.errors import UserError
from raysearch.model.backbone import Backbone
from raysearch.model.classifier import Classifier
from raysearch.model.composed import Composed
from raysearch.model.omni import Omni
from raysearch.model.probe import Probe
from raysearch.model.speech_llms import Qwen2Audio, Voxtral

if TYPE_CHECKING:
    from raysearch.config.sections import Model


_BUILT_IN = {
    "composed": Composed,
    "classifier": Classifier,
    "qwen2-audio": Qwen2Audio,
    "qwen2.5-omni": Omni,
    "voxtral": Voxtral,
}


def backbone_for(settings: Model, labels: Sequence[str] = ("a", "b")) -> Backbone:
    """Return the backbone of a spec's `model` section. `labels` matter only where they give a head its size."""
    backbone = _probe(settings) if settings.backbone == "probe" else _named(settings)
    backbone.labels = labels
    return backbone


def _probe(settings: Model) -> Backbone:
    # As a start, the source reads words whenever the probe does, and so saves them with a whole model.
    changes = {"backbone": settings.probe.encoder_of, "linear_head": "start" if settings.reads_words else "reference"}
    encoder_settings = settings.model_copy(update=changes)
    return Probe(settings, _named(encoder_settings))


def _named(settings: Model) -> Backbone:
    backbone_class: Any = _BUILT_IN.get(settings.backbone) or user_code.imported(settings.backbone)
    if not (isinstance(backbone_class, type) and issubclass(backbone_class, Backbone)):
        raise UserError(
            f"model.backbone is {settings.backbone}, which is no subclass of raysearch.model.backbone.Backbone."
        )
    if inspect.isabstract(backbone_class):
        raise UserError(f"{settings.backbone} does not define {', '.join(sorted(backbone_class.__abstractmethods__))}.")
    return cast(Any, backbone_class)(settings)
