"""The rival of `quality.py`: logistic regression in plain torch, with logit adjustment. It imports no raysearch."""

from collections.abc import Callable
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow as pa
import torch
from sklearn.metrics import f1_score

DECAYS = (0.01, 0.03, 0.1, 0.3, 1.0)
# Of a clip's cached tokens, the last two are its mean frame and its deviation. The others are its stretches' means.
POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "rival": lambda tokens: tokens[:, -2],
    "rival_with_deviations": lambda tokens: tokens[:, -2:].reshape(len(tokens), -1),
}


@dataclass(frozen=True)
class Split:
    tokens: np.ndarray  # [clips, tokens, layers x width]
    labels: np.ndarray
    groups: np.ndarray
    languages: np.ndarray


def _offsets(train: Split, targets: np.ndarray) -> torch.Tensor:
    """Each row's log class shares in its cell, over those of the fullest counts in its language."""
    offsets = np.zeros((len(targets), targets.max() + 1))
    for language in set(train.languages):
        cells = [(train.languages == language) & (train.groups == group) for group in set(train.groups)]
        counts = np.array([np.bincount(targets[cell], minlength=offsets.shape[1]) + 1 for cell in cells])
        for cell, cell_counts in zip(cells, counts, strict=True):
            offsets[cell] = np.log(cell_counts / cell_counts.sum() / (counts.max(axis=0) / counts.max(axis=0).sum()))
    return torch.from_numpy(offsets).float()


def _fitted(train: Split, decay: float, pooling: Callable[[np.ndarray], np.ndarray]) -> Callable[[Split], np.ndarray]:
    """A function from a split to its predicted labels."""
    classes, targets = np.unique(train.labels, return_inverse=True)
    features = torch.from_numpy(pooling(train.tokens))
    mean, deviation = features.mean(dim=0), features.std(dim=0) + 1e-5
    features = (features - mean) / deviation
    offsets = _offsets(train, targets)
    model = torch.nn.Linear(features.shape[1], len(classes))
    torch.nn.init.zeros_(model.weight)
    torch.nn.init.zeros_(model.bias)
    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        value = torch.nn.functional.cross_entropy(model(features) + offsets, torch.from_numpy(targets))
        value = value + decay * model.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    return lambda split: classes[model((torch.from_numpy(pooling(split.tokens)) - mean) / deviation).argmax(1).numpy()]


def predictions(train: Split, dev: Split, test: Split, pooling: Callable[[np.ndarray], np.ndarray]) -> pa.Table:
    """On the test split, with the decay that has the best W-F1 on dev, refitted on train and dev."""

    def dev_score(decay: float) -> float:
        return f1_score(dev.labels, _fitted(train, decay, pooling)(dev), average="weighted")

    both = Split(*(np.concatenate(columns) for columns in zip(astuple(train), astuple(dev), strict=True)))
    return pa.table({"prediction": _fitted(both, max(DECAYS, key=dev_score), pooling)(test).tolist()})
