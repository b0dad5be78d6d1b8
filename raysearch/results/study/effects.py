"""What one setting does to the score and to the gap."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import computed_field

from raysearch.fairness.intervals import Difference
from raysearch.results.front import ModelKind
from raysearch.schema import Record

SMALL_EFFECT = 2.0  # in points. A setting did not matter if its effect is shown to be below this
Figure = Literal["score", "gap"]
FIGURES: tuple[Figure, ...] = ("score", "gap")


class Level(Record):
    """One point of a setting's curve: a value, and the mean figures of the models that had it."""

    value: Any  # `off` if the setting was turned off. For a bin of sampled numbers, their median
    covers: list[float] | None = None  # a bin's smallest and largest value
    score: float
    gap: float
    # The figures of each seed, or of each sampled trial. From a sampled trial's, clearer effects have been subtracted.
    runs: dict[Figure, list[float]]
    changes: dict[Figure, Difference] = {}  # from the baseline level, with paired 95% intervals
    beyond_noise: list[Figure] = []  # the figures whose change is beyond noise
    within_seeds: list[Figure] = []  # the figures whose change is within the spread of the seeds
    is_baseline: bool = False


class Effect(Record):
    """One setting's curve, for one kind of model."""

    setting: str  # its key in the spec
    model: ModelKind
    method: Literal["sweep", "sampled"]  # the other settings were held, or were averaged over
    held: dict[str, Any] = {}  # in a sweep, the other searched settings
    curve: list[Level]
    seeds: int = 1  # the fewest that any level was trained with
    importance: float | None = None  # of a sampled setting, Optuna's share of the importance of all

    @computed_field  # type: ignore[prop-decorator]
    @property
    def beyond_noise(self) -> bool:
        return any(level.beyond_noise for level in self.curve)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def size(self) -> float:
        """The most that the score or the gap differs between two levels, in points."""
        by_figure = ([getattr(level, figure) for level in self.curve] for figure in FIGURES)
        return max(max(values) - min(values) for values in by_figure)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Literal["matters", "does_not_matter", "cannot_tell"]:
        if self.beyond_noise:
            return "matters"
        is_measured = all(len(level.changes) == len(FIGURES) for level in self.curve if not level.is_baseline)
        is_small = is_measured and all(abs(end) < SMALL_EFFECT for end in self._interval_ends())
        return "does_not_matter" if is_small and not self.lacks_seeds else "cannot_tell"

    @property
    def lacks_seeds(self) -> bool:
        """Whether the luck of training is unknown. Probes have none, and among sampled trials it is measured."""
        return self.model == "fine_tuned" and self.method == "sweep" and self.seeds == 1

    @property
    def baseline(self) -> Level:
        return next(level for level in self.curve if level.is_baseline)

    def _interval_ends(self) -> Iterator[float]:
        for level in self.curve:
            for change in level.changes.values():
                yield from change.interval
