"""Which weights a model's name stood for when a run began, and the spec that carries this to whatever loads them."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from raysearch.config.sections import Model
from raysearch.config.spec import Spec
from raysearch.schema import Record

NAME_KEYS = ("name", "encoder", "lm")  # of the spec's `model`


class Pin(Record):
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
    """The same spec, whose backbone loads those weights or refuses."""
    if not pins:
        return spec
    model: dict[str, Any] = dict(spec.model, pins=tuple(pins))
    sections: dict[str, Any] = dict(spec, model=_PinnedModel.model_construct(**model))
    return _PinnedSpec.model_construct(**sections)


def pins_of(model: Model) -> tuple[Pin, ...]:
    return model.pins if isinstance(model, _PinnedModel) else ()


def after_a_move(before: Spec, now: Spec) -> Spec:
    """`now`, in which a model that has another name than `before` must still have the same weights."""
    pins, moved = pins_of(before.model), list[Pin]()
    for key in NAME_KEYS:
        old, new = getattr(before.model, key), getattr(now.model, key)
        if new and new != old:
            known = (
                pin for pin in pins if (pin.name == old if old else pin.default_of == before.model.encoder_backbone)
            )
            moved += [Pin(name=new, weights=pin.weights, moved=True) for pin in known]
    return pinned(now, [*moved, *pins])
