"""The spec and the objective of `step.py`, without pydantic, which a machine for the GPU checks may lack.

A test holds them equal to the real ones.
"""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from raysearch.fairness.loss_gap import penalised_weights

LAMBDA = 0.1


def plain_spec(
    folder: Path, dtype: str, batch_size: int, dropout: float = 0.05, checkpointing: bool | None = None
) -> Any:
    model = SimpleNamespace(
        backbone="qwen2-audio",
        name=str(folder),
        dtype=dtype,
        modality="unimodal",
        prompt=None,
        answer_loss="vocabulary",
        answer_spelling=None,
        load_in_4bit=False,
        linear_head=None,
        gradient_checkpointing=checkpointing,
        train_projector=False,
        train_encoder=False,
        reads_words=False,
        lora=SimpleNamespace(r=16, alpha=32.0, dropout=dropout, targets=None),
    )
    train = SimpleNamespace(
        copies=None,
        batch_size=batch_size,
        optimizer="adamw",
        weight_decay=0.01,
        max_grad_norm=1.0,
        gender_swap=0.0,
        seed=0,
        weight_average=None,
        patience=5,
        epochs=6,
    )
    resources = SimpleNamespace(
        workers_per_trial=1, micro_batch_size=None, gpus_per_worker=None, zero_stage=2, offload_optimizer=False
    )
    data = SimpleNamespace(group=["gender"], stratum=["language"])
    sections = {"model": model, "train": train, "resources": resources, "data": data}
    return SimpleNamespace(**sections, new_objective=Penalty, trunk_epochs=0)


class Penalty:
    """A fixed lambda, with no correction for skew."""

    needs_losses = True
    by_class = False
    settings = SimpleNamespace(
        logit_offsets=lambda counts: np.zeros(counts.shape), label_weights=lambda counts: np.ones(counts.shape)
    )

    def losses(self, log_probabilities: Any, targets: Any) -> Any:
        return -log_probabilities.gather(1, targets[:, None])[:, 0]

    def weights(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return penalised_weights(sums, counts, LAMBDA, 2.0)
