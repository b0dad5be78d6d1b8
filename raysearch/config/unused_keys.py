"""Searched keys that can act in no trial."""

import itertools
from typing import Any

from raysearch.config.space import DECIDING, Range, is_used
from raysearch.config.spec import Spec
from raysearch.errors import UserError


def _values_to_try(span: Range | list[Any]) -> list[Any]:
    """Return the values of a searched key that show whether it lets another key act. For a number, its ends do."""
    if isinstance(span, Range):
        return [span.low, span.high]
    return [min(span), max(span)] if all(type(value) in (int, float) for value in span) else span


def idle_keys(spec: Spec) -> list[str]:
    """Return the searched keys that no trial would use."""
    base = spec.values()

    def acts(key: str) -> bool:
        if key.startswith("objective."):
            others = [other for other in spec.space if other.startswith("objective.")]
        else:
            others = [other for other in spec.space if other in DECIDING]
        points = itertools.product(*(_values_to_try(spec.space[other]) for other in others))
        return any(is_used(key, base | dict(zip(others, point, strict=True))) for point in points)

    return [key for key in spec.space if not acts(key)]


def require_acting(spec: Spec) -> None:
    """Raise a UserError if the space has a key that no trial would use."""
    values = spec.values()
    lines = []
    for key in idle_keys(spec):
        deciding = ["objective.mode"] if key.startswith("objective.") else DECIDING[1:]
        circumstances = ", ".join(f"{other} {spec.space.get(other, values[other])}" for other in deciding)
        lines.append(
            f"space.{key} is searched, but no trial would use it ({circumstances}). "
            f"Set the keys under which it acts, or remove it with --set space.{key}=null."
        )
    if lines:
        raise UserError("\n".join(lines))
