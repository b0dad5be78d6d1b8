"""Searched keys that can act in no trial."""

import itertools
from typing import Any

from raysearch.config.space import DECIDING, Range, is_used
from raysearch.config.spec import Spec
from raysearch.errors import UserError


def _telling(span: Range | list[Any]) -> list[Any]:
    """Whether a number lets another key act shows at its ends."""
    if isinstance(span, Range):
        return [span.low, span.high]
    return [min(span), max(span)] if all(type(value) in (int, float) for value in span) else span


def idle_keys(spec: Spec) -> list[str]:
    base = spec.values()

    def acts(key: str) -> bool:
        is_objective = key.startswith("objective.")
        others = [own for own in spec.space if (own.startswith("objective.") if is_objective else own in DECIDING)]
        points = itertools.product(*(_telling(spec.space[own]) for own in others))
        return any(is_used(key, base | dict(zip(others, point, strict=True))) for point in points)

    return [key for key in spec.space if not acts(key)]


def require_acting(spec: Spec) -> None:
    values, lines = spec.values(), []
    for key in idle_keys(spec):
        deciding = ["objective.mode"] if key.startswith("objective.") else DECIDING[1:]
        found = ", ".join(f"{own} {spec.space.get(own, values[own])}" for own in deciding)
        lines.append(
            f"space.{key} is searched, but no trial would use it ({found}). "
            f"Set the keys under which it acts, or remove it with --set space.{key}=null."
        )
    if lines:
        raise UserError("\n".join(lines))
