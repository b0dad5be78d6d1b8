"""A whole spec, and its validation into messages that name the key."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, ValidationError, model_validator

from raysearch import user_code
from raysearch.config.sections import MAX_TRIALS, Code, Data, Model, ObjectiveSection, Probes, Resources, Search, Train
from raysearch.config.space import Range, Settings, is_used
from raysearch.config.upgrade import current_spec
from raysearch.errors import UserError, suggest
from raysearch.objectives import Objective, objective_class, objective_for
from raysearch.schema import Section

SEARCHABLE = ("model", "train", "objective")
_OF_A_PROBE: Settings = {
    "model.backbone": "probe",
    "model.train_encoder": False,
    "model.load_in_4bit": False,
    "model.lora.targets": None,
    "objective.branch_at": None,
}
T = TypeVar("T", bound=BaseModel)


class Spec(Section):
    """All the settings of a run. `raysearch.config.sections` documents the keys of each section."""

    version: Literal[1] = 1
    """The version of the spec's format."""
    data: Data = Data()
    model: Model = Model()
    train: Train = Train()
    objective: ObjectiveSection = ObjectiveSection()
    space: dict[str, Range | list[Any]] = {}
    """The searched keys of `model`, `train` and `objective`, each with a list of choices or a range."""
    search: Search = Search()
    probes: Probes = Probes()
    resources: Resources = Resources()
    code: dict[str, Code] = {}
    """The user's code that the spec names, by import path. Loading a spec fills it in."""

    @model_validator(mode="before")
    @classmethod
    def _is_current(cls, tree: Any) -> Any:
        return current_spec(tree)

    @model_validator(mode="after")
    def _four_bits_are_not_sharded(self) -> Self:
        if self.model.load_in_4bit and self.resources.zero_stage == 3:
            raise ValueError(
                "model.load_in_4bit cannot go with resources.zero_stage 3, which cannot shard 4-bit weights. "
                "Use stage 2 or below, or turn 4 bits off"
            )
        return self

    @model_validator(mode="after")
    def _trials_can_be_numbered(self) -> Self:
        if (self.search.trials or 0) * self.search.seeds > MAX_TRIALS:
            raise ValueError(f"search.trials times search.seeds is above the limit of {MAX_TRIALS:,} trials")
        return self

    @property
    def own_keys(self) -> dict[str, str]:
        """The keys that only the user's objectives have, each with its kind."""
        kinds = {f"objective.{name}": kind for code in self.code.values() for name, kind in code.settings.items()}
        return {key: kind for key, kind in kinds.items() if key not in KEYS}

    @property
    def searchable_keys(self) -> list[str]:
        return [*SEARCHABLE_KEYS, *self.own_keys]

    def takes(self, key: str, kind: type) -> bool:
        """Return whether the key takes values of this type."""
        if key not in KEYS:
            return self.own_keys[key] == kind.__name__
        return KEYS[key] is kind or kind in get_args(KEYS[key])

    def values(self) -> Settings:
        """Return every setting, by its dotted key."""
        tree = self.model_dump()
        return {key: _lookup(tree, key) for key in (*KEYS, *self.own_keys)}

    def with_settings(self, settings: Mapping[str, Any]) -> "Spec":
        """Return a copy with these dotted keys changed. A UserError names any key or value that is not valid."""
        tree = self.model_dump()
        known = [*KEYS, *self.own_keys]
        for key, value in settings.items():
            check_key(key, known)
            section, _, name = key.rpartition(".")
            _lookup(tree, section, create=True)[name] = value
        spec = validated(Spec, tree)
        # The user's objectives check their own settings, if their code may be imported.
        for path, code in spec.code.items():
            if code.settings and user_code.is_usable(path):
                names = [
                    name for name in code.settings if path == spec.objective.mode or f"objective.{name}" not in KEYS
                ]
                validated(
                    objective_class(path).Settings, {name: tree["objective"][name] for name in names}, "objective."
                )
        return spec

    def as_probe(self) -> "Spec":
        """Return the spec of a probe on this model's frozen encoder."""
        if self.model.backbone == "probe":
            return self
        modality = "multimodal" if self.model.reads_words else "unimodal"
        return self.with_settings(
            _OF_A_PROBE | {"model.probe.encoder_of": self.model.backbone, "model.modality": modality}
        )

    @property
    def offers_words(self) -> bool:
        """Whether a search is to find out if its probes should read words. Only `composed` has a model to read with."""
        is_open = self.model.encoder_backbone == "composed" and not self.model.reads_words
        return is_open and set(self.probes.modalities) != {"speech"}

    def trust_code(self) -> None:
        """Allow the user's code that this spec names to be imported."""
        for name in self.code:
            user_code.trust(name)

    def new_objective(self) -> Objective:
        """Return the objective as it is before the first step."""
        return objective_for(self.model_dump(include={"objective"})["objective"])

    @property
    def has_term(self) -> bool:
        return self.new_objective().has_term

    @property
    def trunk_epochs(self) -> int:
        """How many epochs come before the mode's own term. The last epoch never does."""
        share = self.objective.branch_at
        if not share or not self.has_term:
            return 0
        return min(round(share * self.train.epochs), self.train.epochs - 1)

    def trunk_objective(self) -> Objective:
        """Return the objective before trials branch: the mean loss, with the spec's corrections for skew."""
        return objective_for(self.model_dump(include={"objective"})["objective"] | {"mode": "fixed", "lambda": 0})

    def effective(self) -> Settings:
        """The settings that can affect a trial: two trials that agree on these are the same trial."""
        values = self.values()
        return {key: values[key] for key in self.searchable_keys if is_used(key, values)}


def _lookup(tree: dict[str, Any], key: str, create: bool = False) -> Any:
    for part in filter(None, key.split(".")):
        tree = tree.setdefault(part, {}) if create else tree[part]
    return tree


def _leaves(model: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Return the type of every key of a section and its subsections, by dotted key."""
    leaves: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        key = prefix + (field.alias or name)
        if isinstance(field.default, BaseModel):
            leaves |= _leaves(type(field.default), f"{key}.")
        else:
            leaves[key] = field.annotation
    return leaves


KEYS = _leaves(Spec)  # dotted key to type
SEARCHABLE_KEYS = [key for key in KEYS if key.startswith(tuple(f"{name}." for name in SEARCHABLE))]


def check_key(key: str, known: list[str] | None = None) -> None:
    """Raise a UserError, with a suggestion, unless the key is `known`. By default every key of a spec is known."""
    keys = list(KEYS) if known is None else known
    if key in keys:
        return
    if key in KEYS:
        raise UserError(f"{key} cannot differ between trials; only keys of {', '.join(SEARCHABLE)} can.")
    misplaced = [other for other in keys if other.rpartition(".")[2] == key.rpartition(".")[2]]
    inside = [other for other in keys if other.startswith(f"{key}.")]
    if inside:
        raise UserError(f"{key} is a section, so it takes keys such as {inside[0]} and not a value.")
    sections = {other.partition(".")[0] for other in keys}
    candidates = keys if "." in key else sections
    raise UserError(f"Unknown key {key!r}. {suggest(key, misplaced or candidates)}")


def validated(model: type[T], tree: Any, prefix: str = "") -> T:
    """Validate `tree` as `model`. Each fault becomes a line of a UserError that names its key, after `prefix`."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key = prefix + ".".join(str(part) for part in fault["loc"])
            if fault["type"] == "value_error":
                message = str(fault["ctx"]["error"])
                lines.append(f"{message}." if message.startswith(key) else f"{key.rstrip('.')}: {message}.")
            elif fault["type"] == "extra_forbidden":  # without its value, which may be a secret
                lines.append(f"Unknown key {key!r}.")
            elif fault["type"] == "missing":
                lines.append(f"{key} is missing.")
            else:
                lines.append(f"{key} is {fault['input']!r}. {fault['msg']}.")
        raise UserError("\n".join(lines)) from None
