"""The JSON records of a run folder. `docs/reference/runs.md` describes the format."""

import time
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError, computed_field

from raysearch.config.sections import MAX_TRIALS, Resources
from raysearch.config.settings import Role, role_of, without_seed
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.objectives.base import Evaluation
from raysearch.runs import upgrade
from raysearch.runs.pins import Pin
from raysearch.runs.store import Store
from raysearch.schema import Record

NormalEnd = Literal["epochs", "patience"]
EarlyStop = Literal["dominated", "collapsed"]
JudgedOn = Literal["dev", "folds"]
# Why a rule chose a checkpoint: as the knee, within limits, or by one of the steps of `no_cost`.
Why = Literal["knee", "limits", "within_noise", "erm_is_best", "simplest", "no_cost", "beyond_noise"]
SPEECH_WEIGHTS = "speech.safetensors"  # holds a checkpoint's weights that are not LoRA's
FIRST_PROBE = MAX_TRIALS  # the number of a run's first probe. Fine-tuned trials are numbered from 0


class RunInfo(Record):
    """The content of `run.json`."""

    format: int = upgrade.RUN_FORMAT
    kind: Literal["search", "train", "seeds", "preflight"]
    spec: Spec
    labels: list[str]
    data_fingerprint: str
    guessing_wf1: float  # in the score that the search maximises
    versions: dict[str, str]
    models: list[Pin] = []  # a run that has none loads whatever its models' names stand for
    reader: int = upgrade.READER  # the version of the code that read its manifests and its audio
    mixed_groups: bool = False  # its folds were trained on other groups besides `data.train_group`
    synthetic: bool = False
    replay_of: str | None = None  # the run whose test split this one shares
    learnt_from: list[str] = []  # runs whose trials its sampler was told of
    created: float = Field(default_factory=time.time)

    def new_trial(self, number: int, settings: Settings) -> "Trial":
        role = role_of(self.spec, without_seed(settings))  # a reference keeps its role with another seed
        return Trial(number=number, settings=settings, resources=self.spec.resources, role=role)


class Trial(Record):
    """One training of one setting. The role is the setting's."""

    number: int
    settings: dict[str, Any]  # over the run's spec
    resources: Resources
    role: Role | None = None
    started: float = Field(default_factory=time.time)


class TrialEnd(Record):
    """Why and when a trial ended."""

    reason: NormalEnd | EarlyStop | Literal["diverged", "failed"]
    cause: str | None = None
    ended: float = Field(default_factory=time.time)


class Checkpoint(Evaluation):
    """The weights and predictions that are kept of an evaluation, and where they came from."""

    # The trial's own, or their running average. A refit's figures are those of its setting's folds.
    weights: Literal["trained", "average", "refit"] = "trained"
    judged_on: JudgedOn = "dev"  # the clips of its figures. A searched probe's are of every fold, dev included
    stored_name: str | None = None  # if it was stored under a name that does not follow from its number
    seconds: float  # since the last checkpoint
    dev_seconds: float  # the part of that which went on evaluation
    stop: NormalEnd | None = None  # why the trial ends here, if it does
    stretch: str | None = None  # the sharing key: a hash of all the training that led here
    shared_from: str | None = None  # the checkpoint that this one is a copy of, if it was not trained again
    worker: str | None = None
    recorded: float = Field(default_factory=time.time)

    @computed_field(alias="checkpoint")  # type: ignore[prop-decorator]
    @property
    def name(self) -> str:
        return self.stored_name or checkpoint_name(self.trial, self.evaluation)

    @property
    def is_probe(self) -> bool:
        return self.trial >= FIRST_PROBE


class Clock(Record):
    seconds: float


class Choice(Record):
    """The content of `selection.json`: which checkpoint was chosen, and how."""

    checkpoint: str
    reason: str
    why: Why | None = None  # if a rule made it
    rule: dict[str, Any] | None = None  # by which it was chosen, or the claim that was confirmed
    # By the spec's `search.select`, by limits, by hand, or as the checkpoint that a claim was confirmed for.
    how: Literal["default", "rule", "named", "confirmed"]
    among: int | None = None  # how many checkpoints the run had, if `select` made it


def checkpoint_name(trial: int, evaluation: int) -> str:
    return f"p{trial}" if trial >= FIRST_PROBE else f"t{trial:03d}-e{evaluation:02d}"


def names_a_probe(checkpoint: str) -> bool:
    return not checkpoint.startswith("t")


R = TypeVar("R", bound=Record)


def read_record(store: Store, kind: type[R], name: str) -> R | None:
    """Return the record in that file, upgraded to this release's format, or None if the file is not there.

    Raises UserError if the file is damaged, or comes from a newer release.
    """
    content = store.read_json(name)
    newest = kind.model_fields["format"].default if "format" in kind.model_fields else 1
    if isinstance(content, dict):
        if content.get("format", newest) not in range(1, newest + 1):
            raise UserError(
                f"{store.location} has format {content['format']}, and this raysearch reads up to format {newest}. "
                "Upgrade raysearch."
            )
        try:
            content = upgrade.record(store, name, content)
        except (AttributeError, KeyError, TypeError) as error:
            raise store.damaged(name, repr(error)) from None
    try:
        return None if content is None else kind.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise store.damaged(name, f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
