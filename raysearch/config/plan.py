"""The settings of a search that are known before it starts, and how many trials it has."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from raysearch.config.settings import CORRECTIONS, counterpart, identity, references, uncorrected
from raysearch.config.space import Settings, draw, is_used
from raysearch.config.spec import Spec

DEFAULT_TRIALS = 24


class _Unpicked(Exception):
    """Carries the key that a partial point lacks."""


@dataclass(frozen=True)
class Plan:
    spec: Spec
    kind: str = "search"  # only a search has references. The other kinds of run train given settings and nothing else
    is_even: bool = False  # all groups have the same class shares, so the corrections for skew change nothing
    from_probes: Sequence[Settings] = ()  # the objectives of the best probes

    def plainest(self, settings: Settings) -> Settings:
        """The same training, without what changes nothing on this data."""
        if not self.is_even:
            return dict(settings)
        return {key: value for key, value in settings.items() if key not in CORRECTIONS} | uncorrected(self.spec)

    def identity(self, settings: Settings) -> str:
        return identity(self.spec, self.plainest(settings))

    def _distinct(self, settings: Iterable[Settings]) -> list[Settings]:
        found: dict[str, Settings] = {}
        for own in settings:
            found.setdefault(self.identity(own), self.plainest(own))
        return list(found.values())

    @property
    def _is_grid(self) -> bool:
        return self.spec.search.sampler == "grid" or not self.spec.space

    def _grid(self) -> Iterator[Settings]:
        """Each point comes after its counterpart, so that a budget never parts them."""
        spec, base = self.spec, self.spec.values()
        for values in itertools.product(*spec.space.values()):
            point = dict(zip(spec.space, values, strict=True))
            point = {key: value for key, value in point.items() if is_used(key, base | point)}
            yield from (counterpart(spec, point), point)

    @functools.cached_property
    def listed(self) -> list[Settings]:
        """The references, `search.include`, and then the grid or the best probes' settings. None is repeated."""
        spec, include = self.spec, self.spec.search.include
        if spec.model.backbone == "probe":
            return []
        if self.kind != "search":
            return include
        grid = [*(counterpart(spec, own) for own in include), *self._grid()] if self._is_grid else self.from_probes
        return self._distinct([*references(spec).values(), *include, *grid])

    def _points(self, base: Settings, picked: Settings) -> Iterator[Settings | None]:
        """Every point of the space that has these picks. None stands for the points of a range of real numbers."""

        def pick(key: str) -> object:
            if key not in picked:
                raise _Unpicked(key)
            return picked[key]

        try:
            yield draw([key for key in self.spec.space if not (self.is_even and key in CORRECTIONS)], base, pick)
        except _Unpicked as unpicked:
            span = self.spec.space[key := unpicked.args[0]]
            if not isinstance(span, list) and not self.spec.takes(key, int):
                yield None
                return
            for value in span if isinstance(span, list) else range(int(span.low), int(span.high) + 1):
                yield from self._points(base, picked | {key: value})

    @property
    def _wanted(self) -> int:
        return self.spec.search.trials or DEFAULT_TRIALS

    @functools.cached_property
    def small_space(self) -> dict[str, Settings] | None:
        """Every point of the space by its identity, if the search could run out of them."""
        found: dict[str, Settings] = {}
        for point in self._points(self.spec.values(), {}):
            if point is None or len(found) >= self._wanted:
                return None
            found.setdefault(self.identity(point), self.plainest(point))
        return found

    @functools.cached_property
    def budget(self) -> int:
        """No setting is trained twice, so a space with fewer settings than `search.trials` gives fewer trials."""
        if self.spec.model.backbone == "probe":
            return 0
        if self.kind != "search":
            return 1 if self.kind == "train" else len(self.listed)
        if self._is_grid:
            return len(self.listed[: self.spec.search.trials])
        if self.small_space is None:
            return self._wanted
        return min(self._wanted, len(self._with_counterparts([*self.listed, *self.small_space.values()])))

    def _with_counterparts(self, settings: list[Settings]) -> list[Settings]:
        return self._distinct([*settings, *(counterpart(self.spec, own) for own in settings)])

    def notes(self) -> list[str]:
        """What the user may not expect of this plan."""
        spec, notes = self.spec, []
        named = set(uncorrected(spec)).union(spec.space, *spec.search.include)
        if self.is_even and named & CORRECTIONS:
            notes.append(
                "All groups have the same class shares in the training split, so the corrections for skew would "
                "change nothing, and are left out."
            )
        if (needed := len(self._with_counterparts(self.listed[: self.budget]))) > self.budget:
            notes.append(
                "search.include changes keys of train or model, and the budget has no room to train ERM with the "
                f"same. For a like-for-like comparison, raise search.trials to {max(needed, len(self.listed))}."
            )
        return notes
