"""The two rivals of `search.py`. Both use Optuna's TPE, and count every epoch for their front.

    python -m benchmarks.search_baseline FOLDER usual|careful

`usual` follows Ray's guide "Hyperparameter Tuning with Ray Tune": each Tune trial starts one `TorchTrainer`, which
trains under DeepSpeed. `careful` is one Tune trainable with `reuse_actors`, which keeps its model and its features in
memory, and does without Ray Train and DeepSpeed.
"""

import functools
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from raysearch.config.sections import Resources
from raysearch.gc_control import gc_paused
from raysearch.search.runtime.connection import ray_cluster


def train(config: dict[str, Any]) -> None:
    import deepspeed
    import ray.train
    import torch

    from benchmarks.search_training import Model, epochs

    model = Model(Path(config["folder"]))
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    zero = {"stage": 2, "reduce_bucket_size": 5_000_000, "allgather_bucket_size": 5_000_000}
    settings = {"train_batch_size": model.job["batch_size"], "zero_optimization": zero}
    engine = deepspeed.initialize(model=model, optimizer=model.optimizer(), config=settings)[0]

    def step(loss: torch.Tensor) -> None:
        engine.backward(loss)
        engine.step()

    for point in epochs(model, engine, step, config["settings"]):
        with tempfile.TemporaryDirectory() as saved:
            torch.save(
                {name: weight.detach().clone() for name, weight in model.trained().items()}, Path(saved, "weights.pt")
            )
            ray.train.report(point, checkpoint=ray.train.Checkpoint.from_directory(saved))


def ended(folder: Path, number: int, settings: dict[str, Any], points: list[dict[str, Any]]) -> dict[str, Any]:
    """What Optuna is told."""
    (folder / f"trial-{number:03d}.json").write_text(json.dumps({"settings": settings, "points": points}))
    guessing = json.loads((folder / "job.json").read_text())["guessing"]
    return max(points, key=lambda point: (point["wf1"] - guessing) * max(25 - point["gap"], 0))


def usual_trial(config: dict[str, Any]) -> dict[str, Any]:
    import ray.train
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from raysearch.search.runtime.rendezvous import NodeBoundConfig  # TorchTrainer's own listens on every interface

    folder, number = Path(config.pop("folder")), config.pop("number")
    result = DataParallelTrainer(
        train,
        train_loop_config={"folder": str(folder), "settings": config},
        backend_config=NodeBoundConfig(),
        scaling_config=ray.train.ScalingConfig(num_workers=1),
        run_config=ray.train.RunConfig(name=str(number), storage_path=str(folder / "train")),
    ).fit()
    return ended(folder, number, config, [point for _, point in result.best_checkpoints])


@functools.cache
def resident(folder: Path) -> tuple[Any, dict[str, Any]]:
    """The model, and the weights that every trial starts from."""
    with gc_paused(freeze=True):
        from benchmarks.search_training import Model

    model = Model(folder)
    return model, {name: weight.detach().clone() for name, weight in model.trained().items()}


def careful_trial(config: dict[str, Any]) -> dict[str, Any]:
    folder, number = Path(config.pop("folder")), config.pop("number")
    model, first = resident(folder)
    import torch

    from benchmarks.search_training import epochs

    model.load_state_dict(first, strict=False)
    optimizer, points = model.optimizer(), []

    def step(loss: torch.Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.trained().values(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    for point in epochs(model, model, step, config):
        points.append(point | {"weights": str(folder / f"weights-{number}-{len(points)}.pt")})
        torch.save(model.trained(), points[-1]["weights"])
    return ended(folder, number, config, points)


def space(job: dict[str, Any], folder: Path, asked: Any) -> dict[str, Any]:
    given = {"folder": str(folder), "number": asked.number}
    if asked.number < len(job["first"]):
        return given | job["first"][asked.number]
    fixed = asked.suggest_categorical("objective.mode", job["space"]["objective.mode"]) == "fixed"
    asked.suggest_categorical("objective.power", job["space"]["objective.power"])
    for name in ("lambda",) if fixed else ("epsilon", "lambda_max", "step_size"):
        asked.suggest_float(f"objective.{name}", **job["space"][f"objective.{name}"])
    return given


def main(folder: Path, kind: str) -> None:
    import optuna
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    from benchmarks import search_baseline as rivals  # by this name, so that an actor keeps what `resident` holds

    job = json.loads((folder / "job.json").read_text())
    trial, needs = (
        (rivals.careful_trial, {"cpu": 1}) if kind == "careful" else (usual_trial, {"cpu": 0, "memory": 2**20})
    )
    sampler = optuna.samplers.TPESampler(seed=job["seed"])
    results = tune.Tuner(
        tune.with_resources(trial, needs),
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(
                functools.partial(space, job, folder), metric=["wf1", "gap"], mode=["max", "min"], sampler=sampler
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
        main(Path(sys.argv[1]).resolve(), sys.argv[2])
