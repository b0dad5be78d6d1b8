"""Which weights a model's name stood for when a run began, and the spec that carries this to whatever loads them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from raysearch.config.sections import Model
from raysearch.config.spec import Spec
from raysearch.schema import Record

NAME_KEYS = ("name", "encoder", "lm")  # of the spec's `model`


class Pin(Record):
    """The weights that a model's name stood for."""

    name: str
    revision: str | None = None  # the hub's commit; a folder has none
    weights: dict[str, str]  # the SHA-256 of each file
    default_of: str | None = None  # the backbone that names this model, where the spec does not
    moved: bool = Field(False, exclude=True)  # its weights were recorded under another name

    def __hash__(self) -> int:
        return hash((self.name, self.revision))


class _PinnedModel(Model):
    pins: tuple[Pin, ...] = Field(exclude=True)  # they are no settings, so no stored spec or sharing key has them


class _PinnedSpec(Spec):
    def with_settings(self, settings: Mapping[str, Any]) -> Spec:
        return pinned(super().with_settings(settings), pins_of(self.model))


def pinned(spec: Spec, pins: Sequence[Pin]) -> Spec:
    """Return the same spec, but with a backbone that loads those weights or refuses."""
    if not pins:
        return spec
    model: dict[str, Any] = dict(spec.model, pins=tuple(pins))
    sections: dict[str, Any] = dict(spec, model=_PinnedModel.model_construct(**model))
    return _PinnedSpec.model_construct(**sections)


def pins_of(model: Model) -> tuple[Pin, ...]:
    return model.pins if isinstance(model, _PinnedModel) else ()


def pinned_after_move(before: Spec, now: Spec) -> Spec:
    """Return `now`, pinned so that a model with another name than in `before` must still have the same weights."""
    pins = pins_of(before.model)
    moved = []
    for key in NAME_KEYS:
        old_name = getattr(before.model, key)
        new_name = getattr(now.model, key)
        if not new_name or new_name == old_name:
            continue
        if old_name:
            old_pins = [pin for pin in pins if pin.name == old_name]
        else:
            old_pins = [pin for pin in pins if pin.default_of == before.model.encoder_backbone]
        moved += [Pin(name=new_name, weights=pin.weights, moved=True) for pin in old_pins]
    return pinned(now, [*moved, *pins])
