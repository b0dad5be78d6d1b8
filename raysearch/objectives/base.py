"""What training, the space, sharing and the report ask of an objective."""

from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from pydantic import Field, computed_field

from raysearch.fairness.metrics import Observed
from raysearch.objectives.skew import SkewSettings
from raysearch.schema import Record


class Evaluation(Record):
    """A point in a trial, and its figures on dev."""

    trial: int
    evaluation: int
    epoch: float
    step: int
    mode: str
    lambda_: float = Field(alias="lambda")  # in force during the steps that led here
    plain: bool  # whether those steps had the mean loss alone, as ERM's do
    in_trunk: bool = False  # whether they came before the trial branched off, so that its mode has not acted yet
    wf1: float
    acc: float
    uar: float | None = None
    macro_f1: float | None = None
    scored_by: str = "wf1"  # which of those four the search maximises
    avg_gap: float | None
    gap: float | None  # by the measure that the search minimises
    measure: str
    class_mix: str = "observed"  # of the scores and the gaps
    observed: Observed
    worst_language_gap: float | None
    worst_recall_gap: float | None
    loss_gap: float | None
    class_loss_gap: float | None = None  # the same within each class, averaged over the classes
    dev_loss: float
    train_loss: float

    @computed_field  # type: ignore[prop-decorator]
    @property
    def score(self) -> float:
        return getattr(self, self.scored_by)


class Objective:
    """The gradient is a weighted sum of the utterances' gradients, so a batch can be cut over ranks in any way.

    Tables are [languages, groups + 1], with the unknown group last. What `update` changes is rebuilt from a trial's
    records when it resumes. What `weights` changes must be kept in `memory`, as JSON, which is saved with the weights.
    """

    mode: str
    needs_losses = True  # if not, a step is spared a pass over the batch, and `weights` is given sums of 0
    by_class = False  # if so, `weights` takes and gives tables of [languages, labels, groups + 1]
    has_term = True  # if not, it is the mean loss from the first step to the last
    lambda_ = 0.0
    memory: Any = None

    class Settings(SkewSettings):
        """Each field is a key of the spec's `objective` section."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def losses(self, log_probabilities: Any, targets: Any) -> Any:
        """[utterances], from the tensors [utterances, labels] and [utterances]. Each depends on its own row alone."""
        return -log_probabilities.gather(1, targets[:, None])[:, 0]

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The weight of one utterance of each cell, from the cells' loss sums and sizes in the whole batch."""
        return mean_weights(counts)

    def update(self, evaluation: Evaluation) -> None:
        """After each evaluation on dev."""

    def sharing_key(self) -> list[Any]:
        """All that shapes `weights` until the next evaluation; empty if they are those of the mean loss.

        Trials with equal keys share their training, so an override must leave out only what cannot act.
        """
        return [self.mode, *self.settings.model_dump(exclude=set(SkewSettings.model_fields)).values()]

    @final
    def in_force(self) -> list[Any]:
        """With the corrections for skew. It is empty for ERM."""
        return self.sharing_key() + self.settings.sharing_key()

    def uses(self, name: str) -> bool:
        """Whether that setting can affect the trial. It may depend on the settings declared before it."""
        return name in self.settings.model_dump() and (name != "target_shares" or bool(self.settings.sharing_key()))

    @classmethod
    def notes(cls, trials: Sequence[tuple[Self, Sequence[Evaluation]]]) -> list[str]:
        """Sentences for the report, on all trials of this mode."""
        return []


def mean_weights(counts: np.ndarray) -> np.ndarray:
    return np.full(counts.shape, 1 / counts.sum())
