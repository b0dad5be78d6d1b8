"""Corrections for a corpus in which the emotion can be guessed from the group. Any objective can have them.

A model learns "this gender seldom shows that emotion", which the groups' mean losses hardly show. Counts are the
training split's, [languages, groups + 1, labels], with the unknown group last.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from raysearch.schema import Lower, Section


class SkewSettings(Section):
    logit_adjustment: float = Field(0.0, ge=0, le=10)  # the factor of `logit_offsets`; 0 turns them off
    reweigh: bool = False  # whether the losses are multiplied by `label_weights`
    # The labels' shares that both corrections aim at: those of all groups together, or of each label's largest count.
    target_shares: Annotated[Literal["pooled", "fullest"], Lower] = "pooled"

    def sharing_key(self) -> list[Any]:
        """Return the settings of the corrections, or an empty list if both are off."""
        if not (self.logit_adjustment or self.reweigh):
            return []
        return list(self.model_dump(include=set(SkewSettings.model_fields)).values())

    def _excess(self, counts: np.ndarray) -> np.ndarray:
        """Return P(label | cell), divided by the label's target share in the language. It is 1 for the unknown group.

        One is added to every count, so that a label which a cell lacks has a finite correction.
        """
        if self.target_shares == "pooled":
            target_counts = 1 + counts.sum(axis=1)
        else:
            target_counts = 1 + counts[:, :-1].max(axis=1, initial=0)
        target_shares = target_counts / target_counts.sum(axis=1, keepdims=True)
        cell_shares = (counts + 1) / (counts + 1).sum(axis=2, keepdims=True)
        excess = cell_shares / target_shares[:, None]
        excess[:, -1] = 1
        return excess

    def logit_offsets(self, counts: np.ndarray) -> np.ndarray:
        """Return what is added to the logits, in training only.

        The offsets account for the skew, so the model's weights need not learn it (arXiv 2212.01433).
        """
        return self.logit_adjustment * np.log(self._excess(counts))

    def label_weights(self, counts: np.ndarray) -> np.ndarray:
        """Return the factor of each label's loss in each cell, by Kamiran and Calders' reweighing."""
        return 1 / self._excess(counts) if self.reweigh else np.ones(counts.shape)


def is_even(counts: np.ndarray) -> bool:
    """Return whether no correction, towards either target, would change the loss of any utterance."""
    excesses = (SkewSettings(target_shares=target)._excess(counts) for target in ("pooled", "fullest"))
    return all(np.allclose(excess[counts.any(axis=2)], 1, rtol=0, atol=1e-9) for excess in excesses)
