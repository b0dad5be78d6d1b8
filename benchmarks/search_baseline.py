"""The baseline of `search.py`: a search as Ray's guide "Hyperparameter Tuning with Ray Tune" has it.

    python -m benchmarks.search_baseline FOLDER

Each Tune trial starts one `TorchTrainer`, which trains a transformers and PEFT model under DeepSpeed. It is given
what a careful user would add: cached features in memory, logits of the label tokens alone, small ZeRO buckets,
trial drivers that hold no CPU, and every epoch counted for the front. FOLDER has `job.json` and `data.npz`.
"""

import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.config.sections import Resources
from raysearch.search.runtime.connection import ray_cluster


def train(config: dict[str, Any]) -> None:
    import deepspeed
    import ray.train
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    from raysearch.data.batches import epoch_batches
    from raysearch.fairness.cells import Cells
    from raysearch.fairness.metrics import Outcomes, summarise

    folder, settings = Path(config["folder"]), config["settings"]
    job, data = json.loads((folder / "job.json").read_text()), dict(np.load(folder / "data.npz"))
    torch.set_num_threads(1)
    torch.manual_seed(job["seed"])

    class Model(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            lm = AutoModelForCausalLM.from_pretrained(job["lm"], num_hidden_layers=job["layers"], dtype=torch.float32)
            self.lm = get_peft_model(lm, LoraConfig(**job["lora"], target_modules="all-linear"))
            self.projector = torch.nn.Linear(data["train_features"].shape[-1], lm.config.hidden_size)

        def forward(self, features: torch.Tensor) -> torch.Tensor:
            lm = self.lm.get_base_model()
            question = lm.get_input_embeddings()(torch.tensor(job["question"])).expand(len(features), -1, -1)
            embedded = torch.cat([0.2 * self.projector(features), question], dim=1)
            hidden = lm.model(inputs_embeds=embedded, use_cache=False).last_hidden_state[:, -1]
            return hidden @ lm.lm_head.weight[job["answers"]].T

    def losses_of(split: str, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        logits = engine(torch.from_numpy(data[f"{split}_features"][rows]))
        targets = torch.from_numpy(data[f"{split}_targets"][rows])
        return torch.nn.functional.cross_entropy(logits, targets, reduction="none"), logits

    def loss_gap(losses: torch.Tensor, cells: Cells) -> torch.Tensor:
        gaps = [torch.zeros(())]
        for language in np.unique(cells.language):
            members = [(cells.language == language) & (cells.group == group) for group in range(2)]
            if all(member.any() for member in members):
                gaps.append((losses[members[0]].mean() - losses[members[1]].mean()).abs())
        return torch.stack(gaps).max()

    model = Model()
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    engine = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(trainable, lr=job["learning_rate"], weight_decay=job["weight_decay"]),
        config={
            "train_batch_size": job["batch_size"],
            "zero_optimization": {"stage": 2, "reduce_bucket_size": 5_000_000, "allgather_bucket_size": 5_000_000},
        },
    )[0]
    cells = {s: Cells.of(data[f"{s}_languages"].tolist(), data[f"{s}_genders"].tolist()) for s in ("train", "dev")}
    lambda_, dev_rows = settings.get("objective.lambda", 0.0), np.arange(len(data["dev_targets"]))
    for epoch in range(job["epochs"]):
        model.train()
        for rows in epoch_batches(cells["train"].index, job["batch_size"], job["seed"], epoch):
            losses, _ = losses_of("train", rows)
            gap = loss_gap(losses, cells["train"].take(rows))
            engine.backward(losses.mean() + lambda_ * gap ** settings.get("objective.power", 2))
            engine.step()
        model.eval()
        with torch.no_grad():
            parts = [losses_of("dev", rows) for rows in np.array_split(dev_rows, len(dev_rows) // 64 + 1)]
        losses, logits = (torch.cat(column) for column in zip(*parts, strict=True))
        true, predicted = (list(map(str, values.tolist())) for values in (data["dev_targets"], logits.argmax(dim=1)))
        figures = summarise(Outcomes.of(cells["dev"], true, predicted))
        if settings["objective.mode"] == "adaptive":
            excess = float(loss_gap(losses, cells["dev"])) - settings["objective.epsilon"]
            lambda_ = min(max(lambda_ + settings["objective.step_size"] * excess, 0), settings["objective.lambda_max"])
        with tempfile.TemporaryDirectory() as saved:
            model.lm.save_pretrained(saved, save_embedding_layers=False)
            torch.save(model.projector.state_dict(), Path(saved, "projector.pt"))
            point = {"wf1": figures["wf1"], "gap": figures["avg_gap"], "recorded": time.time()}
            ray.train.report(point, checkpoint=ray.train.Checkpoint.from_directory(saved))


def trial(config: dict[str, Any]) -> dict[str, Any]:
    import ray.train
    from ray import tune
    from ray.train.torch import TorchTrainer

    from raysearch.search.runtime.rendezvous import NodeBoundTorchConfig  # Ray's default listens on every interface

    folder, name = Path(config.pop("folder")), tune.get_context().get_trial_id()
    number = config.pop("number")
    result = TorchTrainer(
        train,
        train_loop_config={"folder": str(folder), "settings": config},
        torch_config=NodeBoundTorchConfig(),
        scaling_config=ray.train.ScalingConfig(num_workers=1),
        run_config=ray.train.RunConfig(name=name, storage_path=str(folder / "train")),
    ).fit()
    points = [point for _, point in result.best_checkpoints]
    (folder / f"trial-{number:03d}.json").write_text(json.dumps({"settings": config, "points": points}))
    guessing = json.loads((folder / "job.json").read_text())["guessing"]
    return max(points, key=lambda point: (point["wf1"] - guessing) * max(25 - point["gap"], 0))


def space(folder: Path, asked: Any) -> dict[str, Any]:
    job = json.loads((folder / "job.json").read_text())
    given = {"folder": str(folder), "number": asked.number}
    if asked.number < len(job["first"]):
        return given | job["first"][asked.number]
    fixed = asked.suggest_categorical("objective.mode", job["space"]["objective.mode"]) == "fixed"
    asked.suggest_categorical("objective.power", job["space"]["objective.power"])
    for name in ("lambda",) if fixed else ("epsilon", "lambda_max", "step_size"):
        asked.suggest_float(f"objective.{name}", **job["space"][f"objective.{name}"])
    return given


def main(folder: Path) -> None:
    import optuna
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    job = json.loads((folder / "job.json").read_text())
    sampler = optuna.samplers.TPESampler(seed=job["seed"])
    results = tune.Tuner(
        tune.with_resources(trial, {"cpu": 0, "memory": 2**20}),
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(
                partial(space, folder), metric=["wf1", "gap"], mode=["max", "min"], sampler=sampler
            ),
            num_samples=job["trials"],
            max_concurrent_trials=os.cpu_count(),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(folder / "tune"), verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]


if __name__ == "__main__":
    with ray_cluster("local", Resources(gpus_per_worker=0)):
        main(Path(sys.argv[1]).resolve())
