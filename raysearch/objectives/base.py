"""`Objective`, the base class of every training objective, and the `Evaluation` that it is updated with."""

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
    """What a trial minimises. The base class is the mean cross-entropy, and a subclass overrides what differs.

    An objective gives each utterance a loss (`losses`) and each cell a weight (`weights`). A cell is one group in one
    language. The gradient is the weighted sum of the utterances' gradients, so a batch can be cut over ranks in any
    way. Tables of cells have the shape [languages, groups + 1], with the unknown group last.

    When a trial resumes, `update` is called again with each recorded evaluation, which rebuilds what it had changed.
    Anything that `weights` changes must be kept in `memory`.

    Attributes:
        mode: The objective's name, as `objective.mode` gives it.
        settings: An instance of the class's `Settings`.
        needs_losses: Whether `weights` reads the sums of the losses. If not, it is given sums of 0, and a step is
            spared a pass over the batch.
        by_class: Whether `weights` takes and returns tables of [languages, labels, groups + 1] instead.
        has_term: Whether the objective ever differs from the mean loss.
        lambda_: The multiplier of the penalty, which is recorded with each checkpoint.
        memory: Any value that JSON can hold. It is saved and restored with the model's weights.
    """

    mode: str
    needs_losses = True
    by_class = False
    has_term = True
    lambda_ = 0.0
    memory: Any = None

    class Settings(SkewSettings):
        """Each field is a key of the spec's `objective` section."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    def losses(self, log_probabilities: Any, targets: Any) -> Any:
        """Compute each utterance's loss. By default it is the cross-entropy.

        Args:
            log_probabilities: A tensor [utterances, labels] of the model's output.
            targets: A tensor [utterances] with the index of each true label.

        Returns:
            A tensor [utterances]. Each loss must depend on its own row alone.
        """
        return -log_probabilities.gather(1, targets[:, None])[:, 0]

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Weigh the cells for one step. By default every utterance has the same weight.

        Args:
            sums: The sum of the losses in each cell, over the whole batch.
            counts: The number of utterances in each cell, over the whole batch.

        Returns:
            A table of the same shape, with the weight of one utterance of each cell. It must be finite in every cell
            that has an utterance.
        """
        return mean_weights(counts)

    def update(self, evaluation: Evaluation) -> None:
        """React to an evaluation on dev, for example by changing `lambda_`. By default nothing changes.

        Args:
            evaluation: The trial's latest figures on dev.
        """

    def sharing_key(self) -> list[Any]:
        """Return everything that determines `weights` until the next evaluation, as a list that JSON can hold.

        The list is empty if the weights are those of the mean loss. Trials with equal keys share their training, so
        an override may leave out only what can have no effect.
        """
        return [self.mode, *self.settings.model_dump(exclude=set(SkewSettings.model_fields)).values()]

    @final
    def in_force(self) -> list[Any]:
        """Return the `sharing_key`, followed by that of the corrections for skew. It is empty for plain ERM."""
        return self.sharing_key() + self.settings.sharing_key()

    def uses(self, name: str) -> bool:
        """Say whether a setting can affect the trial, so that a search need not vary one that cannot.

        Args:
            name: The name of a field of `Settings`.

        Returns:
            Whether it can. The answer may depend on the settings that are declared before it.
        """
        if name not in self.settings.model_dump():
            return False
        if name == "target_shares":  # it acts only through a correction for skew
            return bool(self.settings.sharing_key())
        return True

    @classmethod
    def notes(cls, trials: Sequence[tuple[Self, Sequence[Evaluation]]]) -> list[str]:
        """Write remarks on this objective for the report. By default there are none.

        Args:
            trials: For each trial of this mode, its objective and its evaluations.

        Returns:
            Whole sentences, one to an item.
        """
        return []


def mean_weights(counts: np.ndarray) -> np.ndarray:
    """Return the weights that give the batch's mean loss."""
    return np.full(counts.shape, 1 / counts.sum())
