"""Which probes a search fits: the references under every tuning, the sweeps, and how many that Optuna draws."""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Any

from raysearch.config.settings import ERM, PAPER, Role, identity
from raysearch.config.space import Range, Settings, is_used
from raysearch.config.spec import Spec
from raysearch.config.sweeps import Sweep, sweeps_of
from raysearch.errors import UserError

TUNING_KEYS = ("model.probe.layers", "model.probe.pooling", "model.probe.decay")
DEFAULT_DECAYS = [0.3, 0.1, 0.03]
DEFAULT_TRIALS = 240
AS_PROBE: Settings = {"model.backbone": "probe"}
_UNCORRECTED: Settings = {"objective.logit_adjustment": 0.0, "objective.reweigh": False}
PLAIN: Settings = AS_PROBE | ERM | _UNCORRECTED
_PAPER: Settings = AS_PROBE | PAPER | _UNCORRECTED | {"objective.gap_within": "language"}
WITHOUT_COPIES: Settings = {"train.copies": None}
CORRECTED: Settings = PLAIN | {"objective.logit_adjustment": 1.0, "objective.target_shares": "fullest"}


def require_probe_key(key: str, dimension: Range | list[Any]) -> None:
    """Raise a UserError unless probes can differ in this key, over these values."""
    if key in TUNING_KEYS and not isinstance(dimension, list):
        raise UserError(f"{key} is a range. List its values, since ERM is fitted with each of them.")
    if key not in TUNING_KEYS and (not key.startswith("objective.") or key == "objective.branch_at"):
        raise UserError(f"{key} cannot differ between probes. Only the objective and {', '.join(TUNING_KEYS)} can.")


def tuning_of(settings: Settings) -> Settings:
    """Return a probe's tuning: the settings that decide its accuracy and are no part of the objective."""
    return {key: value for key, value in settings.items() if key in TUNING_KEYS}


@dataclass(frozen=True)
class ProbePlan:
    """The probes that a run starts with, and its budget of probes."""

    run_spec: Spec
    kind: str = "search"
    modality: Settings = field(default_factory=dict)  # what all probes have, once the folds have decided on words

    @property
    def _is_the_whole_search(self) -> bool:
        return self.run_spec.model.backbone == "probe"

    @functools.cached_property
    def spec(self) -> Spec:
        """The spec of a probe, whose `space` is the probes' own."""
        space = self.run_spec.probes.space or (self.run_spec.space if self._is_the_whole_search else {})
        return self.run_spec.as_probe().with_settings(self.modality | {"space": space, "probes.space": {}})

    @property
    def is_searched(self) -> bool:
        """Whether the probes' settings are searched. If not, they are only references beside the fine-tuned trials."""
        return self._is_the_whole_search or bool(self.run_spec.probes.space)

    @property
    def precedes_trials(self) -> bool:
        """Whether the fine-tuned trials take something from the probes, and so must wait for them."""
        return bool(self.listed) and (self.is_searched or self.run_spec.model.starts_from_head)

    @functools.cached_property
    def tunings(self) -> list[Settings]:
        """Every combination of the tuning keys' values. Those with the first layers and pooling come first."""
        choices = {}
        for key in TUNING_KEYS:
            listed_values = self.spec.space.get(key)
            if isinstance(listed_values, list) and is_used(key, self.spec.values()):
                choices[key] = list(listed_values)
        if self.spec.model.probe.decay is None:
            choices.setdefault("model.probe.decay", DEFAULT_DECAYS)
        return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]

    @functools.cached_property
    def listed(self) -> list[Settings]:
        """The probes that are always fitted.

        ERM and the corrected probe come first, under every tuning, so that tuning cannot pass for fairness. The first
        answer does not wait for the altered copies, so its probes are fitted once more before those, without them.
        """
        if self.kind != "search" or (self.run_spec.model.linear_head is None and not self.is_searched):
            return []
        listed = [reference | tuning for tuning in self.tunings for reference in (PLAIN, CORRECTED)]
        if self.spec.train.copies:
            listed[:0] = [settings | WITHOUT_COPIES for settings in listed[: 2 * self._decays]]
        if self.is_searched:
            listed.append(_PAPER | self._usual_tuning())
        if self._is_the_whole_search:
            listed += [AS_PROBE | settings for settings in [*self.run_spec.search.include, *self._grid()]]
        return list({self.identity(settings): settings for settings in listed}.values())

    @functools.cached_property
    def sweeps(self) -> list[Sweep]:
        """A sweep of each searched key. All but the swept key have the usual tuning."""
        return sweeps_of(self.spec, self.identity, AS_PROBE | self._usual_tuning())

    def _usual_tuning(self) -> Settings:
        """The first layers and pooling, with the middle one of their decays."""
        return self.first_tunings[len(self.first_tunings) // 2]

    @property
    def first_tunings(self) -> list[Settings]:
        """The first layers and pooling, with each decay."""
        return self.tunings[: self._decays]

    @property
    def _decays(self) -> int:
        return len({tuning.get("model.probe.decay") for tuning in self.tunings})

    @property
    def _is_grid(self) -> bool:
        return not self.spec.space or (self._is_the_whole_search and self.spec.search.sampler == "grid")

    def _grid(self) -> list[Settings]:
        if not self._is_grid:
            return []
        space: Any = self.spec.space
        return [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]

    @property
    def first_answer(self) -> int:
        """How many of the listed probes share the first selection of features, and so come soonest."""
        return min(2 * self._decays, len(self.listed))

    @property
    def budget(self) -> int:
        """The number of probes to fit, at least those listed. A space that runs out of settings gives fewer."""
        if self._is_grid or not self.listed:
            return len(self.listed)
        wanted = self.run_spec.probes.trials
        if not wanted and self._is_the_whole_search:
            wanted = self.run_spec.search.trials
        return max(wanted or DEFAULT_TRIALS, len(self.listed))

    def identity(self, settings: Settings) -> str:
        return identity(self.spec, settings)

    def role_of(self, settings: Settings) -> Role | None:
        """Return which reference a probe with these settings is, if any."""
        objective = self.spec.with_settings(settings).new_objective()
        if not objective.has_term and not objective.in_force():
            return "plain_head"
        untuned = {key: value for key, value in settings.items() if key not in (*TUNING_KEYS, *WITHOUT_COPIES)}
        if untuned == CORRECTED:
            return "head"
        if untuned == _PAPER:
            return "paper"
        return None
