"""Before a run begins: see that a model can be built and can tell the labels apart, and pin it, without its weights."""

import contextlib
import importlib.metadata
from collections.abc import Sequence
from typing import Any

from raysearch import __version__, user_code
from raysearch.config.sections import MAX_CLIP_SECONDS, Model
from raysearch.config.spec import Spec
from raysearch.errors import ModelUnavailable, UserError
from raysearch.model.sources.hub import Source, source_of
from raysearch.model.sources.metadata_cache import recall, remember
from raysearch.runs.pins import NAME_KEYS, Pin, pins_of


def stage(model: Model, labels: Sequence[str]) -> dict[str, Any]:
    """Returns the encoder's identity, which keys the feature cache."""
    return _staged(model, labels)["identity"]


def longest_input(model: Model, labels: Sequence[str]) -> float:
    """The most seconds that the model takes at once."""
    return _staged(model, labels)["window_seconds"]


def pin_models(spec: Spec, labels: Sequence[str], searched: bool) -> list[Pin]:
    """A pin for the spec's models and, if it is `searched`, for all that `space` and `search.include` name."""
    pins = _pins(spec.model, labels)
    choices = [{key: value} for key, span in spec.space.items() if isinstance(span, list) for value in span]
    for settings in [*choices, *spec.search.include] if searched else []:
        pins += [_pin(source_of(name)) for key in NAME_KEYS if (name := settings.get(f"model.{key}"))]
        if "model.backbone" in settings:  # which may name a model itself
            try:
                pins += _pins(spec.with_settings(settings).model, labels)
            except ModelUnavailable:
                raise
            except UserError:
                continue  # a fault of that setting, which its trial will report
    return list(dict.fromkeys(pins))


def _pin(source: Source) -> Pin:
    return Pin(name=source.name, revision=source.commit(), weights=source.fingerprints())


def _pins(model: Model, labels: Sequence[str]) -> list[Pin]:
    named = {getattr(model, key) for key in NAME_KEYS}
    pins = (_pin(source_of(name, pins_of(model))) for name in _staged(model, labels)["names"])
    return [pin if pin.name in named else pin.model_copy(update={"default_of": model.encoder_backbone}) for pin in pins]


def _state(model: Model, names: Sequence[str]) -> list[Any]:
    sources = [source_of(name, pins_of(model)) for name in names]
    return [[_pin(source).as_json(), source.state()] for source in sources]


def _staged(model: Model, labels: Sequence[str]) -> dict[str, Any]:
    """A model that has passed is remembered: the check imports torch, which a search's driver has no other use for."""
    question = ["staged-2", model.model_dump(), list(labels), __version__, importlib.metadata.version("transformers")]
    question += (
        [user_code.digest_in_use(model.encoder_backbone)] if user_code.is_import_path(model.encoder_backbone) else []
    )
    with contextlib.suppress(OSError):
        if (passed := recall(question)) and passed["state"] == _state(model, passed["names"]):
            return passed
    import torch

    from raysearch.model.backbones import backbone_for
    from raysearch.model.network import Network
    from raysearch.model.prompts import task_for

    backbone = backbone_for(model, labels)
    backbone.check()
    task_for(backbone, labels)
    if model.lora.targets:
        with torch.device("meta"):
            Network(backbone, weights=False)
    names = list(dict.fromkeys([backbone.encoder_name, backbone.lm_name]))
    passed = {"names": names, "state": _state(model, names), "identity": backbone.encoder_identity()}
    passed["window_seconds"] = min(backbone.window_seconds, MAX_CLIP_SECONDS)
    remember(question, passed)
    return passed
