"""A model's answers among some of its labels, for a corpus that lacks the others."""

from collections.abc import Sequence

import numpy as np
import scipy

from raysearch.corpus.values.spellings import value_key
from raysearch.errors import UserError, suggest


class LabelSubset:
    def __init__(self, all_labels: Sequence[str], wanted: str | Sequence[str]) -> None:
        """With none `wanted`, all labels are kept. Raises `UserError` for one that the model lacks, or a single one."""
        by_key = {value_key(label): label for label in all_labels}
        kept = set()
        for name in [wanted] if isinstance(wanted, str) else wanted:
            if value_key(name) not in by_key:
                raise UserError(f"The model has no label {name!r}. {suggest(name, all_labels)}")
            kept.add(by_key[value_key(name)])
        if len(kept) == 1:
            raise UserError("--label leaves a single label, so every answer would be that one. Give at least two.")
        self.labels = [label for label in all_labels if label in kept or not kept]
        self.is_whole = len(self.labels) == len(all_labels)
        self._columns = [list(all_labels).index(label) for label in self.labels]

    def scores(self, scores: np.ndarray) -> np.ndarray:
        """Turn log-probabilities [..., all labels] into those among the labels that are kept."""
        return scores if self.is_whole else scipy.special.log_softmax(scores[..., self._columns], axis=-1)
