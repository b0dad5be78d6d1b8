"""The JSON records of a run folder. `docs/run-folder.md` describes the format."""

import time
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from raysearch.config.sections import Resources
from raysearch.config.settings import planned_trials, trial_budget
from raysearch.config.space import Settings
from raysearch.config.spec import Spec
from raysearch.errors import UserError
from raysearch.runs.store import Store

FORMAT = 1
Stop = Literal["epochs", "patience"]
EarlyStop = Literal["dominated", "collapsed"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, populate_by_name=True)


class RunInfo(Record):
    format: int = FORMAT
    kind: Literal["search", "train", "seeds", "preflight"]
    spec: Spec
    labels: list[str]
    data_fingerprint: str
    guessing_wf1: float
    versions: dict[str, str]
    synthetic: bool = False
    created: float = Field(default_factory=time.time)

    def planned_trials(self) -> list[Settings]:
        """Only a search has reference trials; the other kinds run given settings and nothing else."""
        return planned_trials(self.spec) if self.kind == "search" else self.spec.search.include

    def trial_budget(self) -> int:
        if self.kind == "search":
            return trial_budget(self.spec)
        return 1 if self.kind == "train" else len(self.planned_trials())


class Trial(Record):
    number: int
    settings: dict[str, Any]  # over the run's spec
    resources: Resources
    role: Literal["erm", "paper"] | None = None
    started: float = Field(default_factory=time.time)


class TrialEnd(Record):
    reason: Stop | EarlyStop | Literal["diverged", "failed"]
    cause: str | None = None
    ended: float = Field(default_factory=time.time)


class Checkpoint(Record):
    """One dev evaluation of one trial."""

    trial: int
    evaluation: int
    epoch: float
    step: int
    mode: str
    lambda_: float = Field(alias="lambda")  # in force during the steps that led here
    wf1: float
    acc: float
    avg_gap: float | None
    gap: float | None  # by the measure that the search minimises
    measure: str
    worst_language_gap: float | None
    worst_recall_gap: float | None
    loss_gap: float | None
    dev_loss: float
    train_loss: float
    seconds: float  # since the last checkpoint
    dev_seconds: float  # the part of that which went on evaluation
    stop: Stop | None = None  # why the trial ends here, if it does
    stretch: str | None = None  # the key of all the training that led here
    shared_from: str | None = None  # the checkpoint that this one is a copy of, if it was not trained again
    worker: str | None = None
    recorded: float = Field(default_factory=time.time)

    @property
    def name(self) -> str:
        return checkpoint_name(self.trial, self.evaluation)

    def row(self) -> dict[str, Any]:
        return {"checkpoint": self.name} | self.model_dump()


def checkpoint_name(trial: int, evaluation: int) -> str:
    return f"t{trial:03d}-e{evaluation:02d}"


R = TypeVar("R", bound=Record)


def read_record(store: Store, kind: type[R], name: str) -> R | None:
    """None if the file is not there."""
    content = store.read_json(name)
    if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
        raise UserError(
            f"{store.location} has format {content['format']}, and this raysearch reads format {FORMAT}. "
            "Upgrade raysearch."
        )
    try:
        return None if content is None else kind.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(
            f"{store.address(name)} is damaged: {'.'.join(map(str, fault['loc']))}: {fault['msg']}."
        ) from None
