"""Scoring a set of utterances: each exactly once, on any number of ranks."""

import numpy as np
import pyarrow as pa
import torch
from scipy.special import softmax

from raysearch.data.batches import Layout
from raysearch.data.predictions import PROBABILITY
from raysearch.data.utterances import columns_of
from raysearch.model.examples import Examples
from raysearch.progress import OnProgress, ignore
from raysearch.training.engine import Engine


def score(
    engine: Engine, examples: Examples, layout: Layout, on_progress: OnProgress = ignore, task: str = "Predicting"
) -> np.ndarray:
    """[utterances, labels]: log-probabilities, the same on every rank."""
    engine.network.eval()
    scores = np.zeros((len(examples), len(examples.task.labels)))
    mine = layout.cut(np.arange(len(examples)), examples.lengths)[engine.rank :: engine.world_size]
    with torch.no_grad():
        for done, rows in enumerate(mine, 1):
            scores[rows] = engine.forward(examples.batch(rows if len(rows) else [0]))[: len(rows)].cpu().numpy()
            on_progress(task, done, len(mine))
    return engine.total(scores)


def predicted_labels(examples: Examples, scores: np.ndarray) -> list[str]:
    return [examples.task.labels[index] for index in scores.argmax(axis=1)]


def utterance_losses(examples: Examples, scores: np.ndarray) -> np.ndarray:
    """NaN where the true label is not one that the model can give."""
    padded = np.pad(scores, ((0, 0), (0, 1)), constant_values=np.nan)
    return -padded[np.arange(len(examples)), examples.targets]


def predictions_table(examples: Examples, scores: np.ndarray) -> pa.Table:
    """A table that `raysearch metrics` reads."""
    known = {k: v for k, v in columns_of(examples.utterances).items() if k not in ("audio", "split", "transcript")}
    losses = utterance_losses(examples, scores).astype(np.float32)
    names = [PROBABILITY + label for label in examples.task.labels]
    probabilities = dict(zip(names, softmax(scores, axis=1).astype(np.float32).T, strict=True))
    own = {"prediction": predicted_labels(examples, scores), "loss": losses} | probabilities
    return pa.table({name: column for name, column in known.items() if name not in own} | own)
