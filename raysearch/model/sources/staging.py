"""Checks, before a run begins, that its model can be built and can tell the labels apart, and pins that model.

No weights are loaded.
"""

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
    """Check the model, and return its encoder's identity, which keys the feature cache."""
    return _staged(model, labels)["identity"]


def longest_input(model: Model, labels: Sequence[str]) -> float:
    """Return the most seconds that the model takes at once."""
    return _staged(model, labels)["window_seconds"]


def pin_models(spec: Spec, labels: Sequence[str], searched: bool) -> list[Pin]:
    """Return a pin for each of the spec's models, and in a search for each that `space` and `search.include` name."""
    pins = _pins(spec.model, labels)
    variations: list[Any] = []
    if searched:
        for key, span in spec.space.items():
            if isinstance(span, list):
                variations += [{key: value} for value in span]
        variations += spec.search.include
    for settings in variations:
        for key in NAME_KEYS:
            name = settings.get(f"model.{key}")
            if name:
                pins.append(_pin(source_of(name)))
        if "model.backbone" in settings:  # a backbone may have a default model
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
    pins = []
    for name in _staged(model, labels)["names"]:
        pin = _pin(source_of(name, pins_of(model)))
        if pin.name not in named:  # the spec does not name it, so it is the backbone's default
            pin = pin.model_copy(update={"default_of": model.encoder_backbone})
        pins.append(pin)
    return pins


def _state(model: Model, names: Sequence[str]) -> list[Any]:
    sources = [source_of(name, pins_of(model)) for name in names]
    return [[_pin(source).as_json(), source.state()] for source in sources]


def _staged(model: Model, labels: Sequence[str]) -> dict[str, Any]:
    """Check a model, and return the names and state of its sources, its encoder's identity and its window's length.

    The result is cached, since the check imports torch, which a search's driver has no other use for.
    """
    cache_key = ["staged-2", model.model_dump(), list(labels), __version__, importlib.metadata.version("transformers")]
    if user_code.is_import_path(model.encoder_backbone):
        cache_key.append(user_code.digest_in_use(model.encoder_backbone))
    with contextlib.suppress(OSError):
        passed = recall(cache_key)
        if passed and passed["state"] == _state(model, passed["names"]):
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
    remember(cache_key, passed)
    return passed
