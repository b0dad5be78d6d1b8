"""Corrections for a corpus in which the emotion can be guessed from the group. Any objective can have them.

A model learns "this gender seldom shows that emotion", which the groups' mean losses hardly show. Counts are the
training split's, [languages, groups + 1, labels], with the unknown group last.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from raysearch.schema import Lower, Section


class SkewSettings(Section):
    logit_adjustment: float = Field(0.0, ge=0, le=10)
    reweigh: bool = False
    target_shares: Annotated[Literal["pooled", "fullest"], Lower] = "pooled"

    def sharing_key(self) -> list[Any]:
        is_on = self.logit_adjustment or self.reweigh
        return list(self.model_dump(include=set(SkewSettings.model_fields)).values()) if is_on else []

    def _excess(self, counts: np.ndarray) -> np.ndarray:
        """P(label | cell) over its target share in the language; 1 for the unknown group."""
        target = 1 + (counts.sum(axis=1) if self.target_shares == "pooled" else counts[:, :-1].max(axis=1, initial=0))
        excess = (
            (counts + 1)
            / (counts + 1).sum(axis=2, keepdims=True)
            / (target / target.sum(axis=1, keepdims=True))[:, None]
        )
        excess[:, -1] = 1
        return excess

    def logit_offsets(self, counts: np.ndarray) -> np.ndarray:
        """Added in training only. They explain the skew, so the weights need not (arXiv 2212.01433)."""
        return self.logit_adjustment * np.log(self._excess(counts))

    def label_weights(self, counts: np.ndarray) -> np.ndarray:
        """Kamiran and Calders' reweighing."""
        return 1 / self._excess(counts) if self.reweigh else np.ones(counts.shape)


def is_even(counts: np.ndarray) -> bool:
    """Whether no correction, towards either target, would change the loss of any utterance."""
    excesses = (SkewSettings(target_shares=target)._excess(counts) for target in ("pooled", "fullest"))
    return all(np.allclose(excess[counts.any(axis=2)], 1, rtol=0, atol=1e-9) for excess in excesses)
