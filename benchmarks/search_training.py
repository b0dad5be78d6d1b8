"""How both rivals of `search.py` train: transformers and PEFT, with cached features in memory and label logits only."""

import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from raysearch.fairness.cells import Cells
from raysearch.fairness.metrics import Outcomes, summarise
from raysearch.search.runtime.worker import keep_freed_memory
from raysearch.training.batches import epoch_batches


class Model(torch.nn.Module):
    """FOLDER has `job.json` and `data.npz`."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.job = job = json.loads((folder / "job.json").read_text())
        self.data = dict(np.load(folder / "data.npz"))
        keep_freed_memory()
        torch.set_num_threads(1)
        torch.manual_seed(job["seed"])
        lm = AutoModelForCausalLM.from_pretrained(job["lm"], num_hidden_layers=job["layers"], dtype=job["dtype"])
        self.lm = get_peft_model(lm, LoraConfig(**job["lora"], target_modules="all-linear"))
        self.projector = torch.nn.Linear(self.data["train_features"].shape[-1], lm.config.hidden_size)

    def trained(self) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

    def optimizer(self) -> torch.optim.Optimizer:
        job = self.job
        return torch.optim.AdamW(self.trained().values(), lr=job["learning_rate"], weight_decay=job["weight_decay"])

    def cells(self, split: str) -> Cells:
        return Cells.of(self.data[f"{split}_languages"].tolist(), self.data[f"{split}_genders"].tolist())

    def forward(self, split: str, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Each utterance's loss, and its logits."""
        lm, features = self.lm.get_base_model(), torch.from_numpy(self.data[f"{split}_features"][rows])
        question = lm.get_input_embeddings()(torch.tensor(self.job["question"])).expand(len(features), -1, -1)
        embedded = torch.cat([(0.2 * self.projector(features)).to(question.dtype), question], dim=1)
        hidden = lm.model(inputs_embeds=embedded, use_cache=False).last_hidden_state[:, -1]
        logits = (hidden @ lm.lm_head.weight[self.job["answers"]].T).float()
        targets = torch.from_numpy(self.data[f"{split}_targets"][rows])
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none"), logits

    @torch.no_grad()
    def evaluate(self, split: str) -> dict[str, float]:
        self.eval()
        targets, cells = self.data[f"{split}_targets"], self.cells(split)
        parts = [self(split, rows) for rows in np.array_split(np.arange(len(targets)), len(targets) // 64 + 1)]
        losses, logits = (torch.cat(column) for column in zip(*parts, strict=True))
        true, predicted = (list(map(str, values.tolist())) for values in (targets, logits.argmax(dim=1)))
        figures = summarise(Outcomes.of(cells, true, predicted))
        return {"wf1": figures.wf1, "gap": figures.avg_gap, "loss_gap": float(loss_gap(losses, cells))}


def loss_gap(losses: torch.Tensor, cells: Cells) -> torch.Tensor:
    gaps = [torch.zeros(())]
    for language in np.unique(cells.language):
        members = [(cells.language == language) & (cells.group == group) for group in range(2)]
        if all(member.any() for member in members):
            gaps.append((losses[members[0]].mean() - losses[members[1]].mean()).abs())
    return torch.stack(gaps).max()


def epochs(
    model: Model, forward: Callable[..., Any], step: Callable[[torch.Tensor], None], settings: dict[str, Any]
) -> Iterator[dict[str, float]]:
    """The dev figures after each."""
    job, cells, lambda_ = model.job, model.cells("train"), settings.get("objective.lambda", 0.0)
    for epoch in range(job["epochs"]):
        model.train()
        for rows in epoch_batches(cells.index, job["batch_size"], job["seed"], epoch):
            losses, _ = forward("train", rows)
            step(losses.mean() + lambda_ * loss_gap(losses, cells.take(rows)) ** settings.get("objective.power", 2))
        point = model.evaluate("dev")
        if settings["objective.mode"] == "adaptive":
            excess = point["loss_gap"] - settings["objective.epsilon"]
            lambda_ = min(max(lambda_ + settings["objective.step_size"] * excess, 0), settings["objective.lambda_max"])
        yield point | {"recorded": time.time()}
