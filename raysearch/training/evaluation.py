"""Scores a set of utterances, each exactly once, on any number of ranks."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from raysearch.corpus import answers
from raysearch.model.examples import Examples
from raysearch.progress import OnProgress, ignore
from raysearch.training.batches import Layout
from raysearch.training.engine import Engine

_MAX_TOKENS = 16_384  # in one forward pass, for which a 7B model needs about 2 GB


def score(
    engine: Engine, examples: Examples, layout: Layout, on_progress: OnProgress = ignore, task: str = "Predicting"
) -> np.ndarray:
    """Return the log-probabilities [utterances, labels] on every rank. They are NaN where there is no speech."""
    engine.network.eval()
    scores = np.zeros((len(examples), len(examples.task.labels)))
    most_rows = max(_MAX_TOKENS // examples.lengths.max(initial=1), 1)
    layout = replace(layout, micro_batch_size=min(layout.micro_batch_size, most_rows))
    micro_batches = layout.cut(np.arange(len(examples)), examples.lengths) if len(examples) else []
    rank_batches = micro_batches[engine.rank :: engine.world_size]
    with torch.no_grad():
        for done, rows in enumerate(rank_batches, 1):
            # A rank with no rows must still run the model, or the others would wait for it for ever.
            batch = examples.batch(rows if len(rows) else [0])
            scores[rows] = engine.forward(batch)[: len(rows)].cpu().numpy()
            on_progress(task, done, len(rank_batches))
    return examples.windows.joined(engine.total(scores))


def utterance_losses(examples: Examples, scores: np.ndarray) -> np.ndarray:
    return answers.utterance_losses(examples.utterances, examples.task.labels, scores)


def predictions_table(examples: Examples, scores: np.ndarray) -> pa.Table:
    return answers.answers_table(examples.utterances, examples.task.labels, scores)
