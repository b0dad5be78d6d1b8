"""The settings of a search that are known before it starts, and how many trials it has."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from raysearch.config.settings import CORRECTIONS, SEED, counterpart, identity, references, uncorrected
from raysearch.config.space import Settings, draw, is_used
from raysearch.config.spec import Spec

DEFAULT_TRIALS = 24


class _Unpicked(Exception):
    """Carries the key that a partial point lacks."""


@dataclass(frozen=True)
class Plan:
    """The fine-tuned trials that a run starts with, and its budget of trials."""

    spec: Spec
    kind: str = "search"  # only a search has references. The other kinds of run train given settings and nothing else
    is_even: bool = False  # all groups have the same class shares, so the corrections for skew change nothing
    from_probes: Sequence[Settings] = ()  # the objectives of the best probes

    def plainest(self, settings: Settings) -> Settings:
        """Return settings that train alike, without the corrections for skew if those change nothing on this data."""
        if not self.is_even:
            return dict(settings)
        return {key: value for key, value in settings.items() if key not in CORRECTIONS} | uncorrected(self.spec)

    def identity(self, settings: Settings) -> str:
        return identity(self.spec, self.plainest(settings))

    def _distinct(self, all_settings: Iterable[Settings]) -> list[Settings]:
        """Return the settings in order, without any that would train like an earlier one."""
        by_identity: dict[str, Settings] = {}
        for settings in all_settings:
            by_identity.setdefault(self.identity(settings), self.plainest(settings))
        return list(by_identity.values())

    @property
    def is_grid(self) -> bool:
        return self.spec.search.sampler == "grid" or not self.spec.space

    def _grid(self) -> Iterator[Settings]:
        """Yield the grid's points. Each comes after its ERM counterpart, so that a budget never parts them."""
        spec = self.spec
        base = spec.values()
        for values in itertools.product(*spec.space.values()):
            point = dict(zip(spec.space, values, strict=True))
            point = {key: value for key, value in point.items() if is_used(key, base | point)}
            yield from (counterpart(spec, point), point)

    @functools.cached_property
    def listed(self) -> list[Settings]:
        """The references, `search.include`, and then the grid or the best probes' settings. None is repeated."""
        spec = self.spec
        include = spec.search.include
        if spec.model.backbone == "probe":
            return []
        if self.kind != "search":
            return include
        listed = [*references(spec).values(), *include]
        if self.is_grid:
            listed += [counterpart(spec, settings) for settings in include]
            listed += self._grid()
        else:
            listed += self.from_probes
        return self._distinct(listed)

    def _points(self, base: Settings, picked: Settings) -> Iterator[Settings | None]:
        """Every point of the space that has these picks. None stands for the points of a range of real numbers."""

        def pick(key: str) -> object:
            if key not in picked:
                raise _Unpicked(key)
            return picked[key]

        try:
            yield draw([key for key in self.spec.space if not (self.is_even and key in CORRECTIONS)], base, pick)
        except _Unpicked as unpicked:
            key = unpicked.args[0]
            span = self.spec.space[key]
            if not isinstance(span, list) and not self.spec.takes(key, int):
                yield None
                return
            choices = span if isinstance(span, list) else range(int(span.low), int(span.high) + 1)
            for value in choices:
                yield from self._points(base, picked | {key: value})

    @property
    def _wanted(self) -> int:
        return self.spec.search.trials or DEFAULT_TRIALS

    @functools.cached_property
    def small_space(self) -> dict[str, Settings] | None:
        """Every point of the space by its identity, if the search could run out of them."""
        by_identity: dict[str, Settings] = {}
        for point in self._points(self.spec.values(), {}):
            if point is None or len(by_identity) >= self._wanted:
                return None
            by_identity.setdefault(self.identity(point), self.plainest(point))
        return by_identity

    @property
    def budget(self) -> int:
        """The number of trials, with the repeats over seeds."""
        return self.distinct_settings * self._seeds

    @property
    def _seeds(self) -> int:
        return self.spec.search.seeds if self.kind == "search" else 1

    def is_repeat(self, settings: Settings) -> bool:
        return self._seeds > 1 and SEED in settings

    def repeats(self, all_settings: Sequence[Settings]) -> list[Settings]:
        """Return all of these settings with the second seed, then all with the third, and so on."""
        first = self.spec.train.seed
        return [settings | {SEED: seed} for seed in range(first + 1, first + self._seeds) for settings in all_settings]

    @property
    def known_trials(self) -> list[Settings]:
        """The settings of the trials from number 0 on, as far as they are known before any is sampled."""
        listed = self.listed[: self.distinct_settings]
        if len(listed) < self.distinct_settings:
            return listed
        return listed + self.repeats(listed)

    @functools.cached_property
    def distinct_settings(self) -> int:
        """The number of settings. None is drawn twice, so a small space gives fewer than `search.trials`."""
        if self.spec.model.backbone == "probe":
            return 0
        if self.kind != "search":
            return 1 if self.kind == "train" else len(self.listed)
        if self.is_grid:
            return len(self.listed[: self.spec.search.trials])
        if self.small_space is None:
            return self._wanted
        return min(self._wanted, len(self._with_counterparts([*self.listed, *self.small_space.values()])))

    def _with_counterparts(self, settings: list[Settings]) -> list[Settings]:
        return self._distinct([*settings, *(counterpart(self.spec, point) for point in settings)])

    def notes(self) -> list[str]:
        """Return notes on what the user may not expect of this plan."""
        spec = self.spec
        notes = []
        named = set(uncorrected(spec)).union(spec.space, *spec.search.include)
        if self.is_even and named & CORRECTIONS:
            notes.append(
                "All groups have the same class shares in the training split, so the corrections for skew would "
                "change nothing, and are left out."
            )
        needed = len(self._with_counterparts(self.listed[: self.distinct_settings]))
        if needed > self.distinct_settings:
            notes.append(
                "search.include changes keys of train or model, and the budget has no room to train ERM with the "
                f"same. For a like-for-like comparison, raise search.trials to {max(needed, len(self.listed))}."
            )
        return notes
