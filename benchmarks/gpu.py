"""What to run first on a machine with a GPU. `make test-gpu` runs this.

    python -m benchmarks.gpu [--scaled] [--json]

On Qwen2-Audio at its full size, with random weights and in bfloat16, it compares raysearch's loss and gradient with
plain transformers', times a step, and compares the peak memory with the estimate of `--dry-run`. That needs only
torch, transformers, peft, pyarrow and SciPy, 20 GB of temporary disk, and about 60 GB on the GPU for the plain loop.
Where DeepSpeed is installed, its engine takes two steps in stages 2 and 3, which must be those of plain torch.
Where Ray is installed too, a search of two trials follows, and with two GPUs another in which each trial has two
ranks. With --scaled the model has 33 million parameters, and a CPU will do.
"""

import argparse
import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.step import DEVICE, Job, apart, benchmark, cached_examples, new_job, peak_memory
from raysearch.corpus.utterances import cells_of
from raysearch.model.network import Network
from raysearch.training.engine import NO_CUDA, TorchEngine
from raysearch.training.footprint import footprint
from raysearch.training.step import train_step
from raysearch.training.trainer_state import TrainerState

MAX_LOSS_DIFFERENCE = 0.05  # nats
MIN_GRADIENT_TOLERANCE = 0.05  # of its norm. Beyond that, twice what rounding does to the careful loop's
MAX_ENGINE_DIFFERENCE = 0.05  # of the update's norm
MEMORY_BOUNDS = (0.6, 1.2)  # times the estimate


def peak_of_tensors(work: Callable[[], object]) -> int:
    """The bytes that it adds. On a CPU the process' own size would mostly show its libraries' buffers."""
    if DEVICE == "cuda":
        with peak_memory(figures := dict[str, Any]()):
            work()
        return figures["peak_bytes"]
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return int(np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max())


def memory(job: Job) -> dict[str, int]:
    """Of the worst batch, in which every clip is the longest, with gradient checkpointing in every layer."""
    spec = job.spec(checkpointing=True)
    with cached_examples(job, spec) as (backbone, examples, _):
        engine, cells = TorchEngine(spec, lambda: Network(backbone)), cells_of(examples.utterances, spec.data)
        rows, position = np.full(job.batch_size, examples.lengths.argmax()), TrainerState(spec)
        engine.network.train()
        step = functools.partial(train_step, engine, spec, examples, cells, rows, position, 1e-4)
        peak = peak_of_tensors(lambda: (step(), step()))  # the second has the optimiser's moments
    weights = sum(weight.nbytes for weight in engine.network.parameters())
    estimate = footprint(spec, examples.utterances).memory_per_worker["total"]
    return {"measured": weights + peak, "estimate": estimate}


def engine_differences() -> dict[int, float] | None:
    """By ZeRO stage, how far the DeepSpeed engine's update is from plain torch's. It needs no Ray."""
    if not all(map(importlib.util.find_spec, ("deepspeed", "pydantic"))):
        return None
    from benchmarks.gpu_engine import differences

    with new_job("scaled", 4, 2) as job:
        return apart(differences, job)


def search(ranks: int = 1) -> dict[str, Any] | None:
    """On the scaled model, since it is the engine and the cluster that are tried."""
    if not all(map(importlib.util.find_spec, ("ray", "deepspeed", "optuna", "pydantic", "av"))):
        return None
    with new_job("scaled", 4, 7, "bfloat16") as job:
        settings = {"model.name": job.folder, "data.manifest": job.folder / "manifest.csv", "search.trials": 2}
        settings |= {
            "data.speech_only": False,  # the clips are noise
            "model.modality": "unimodal",
            "train.epochs": 1,
            "resources.gpus_per_worker": int(DEVICE == "cuda"),
            "resources.workers_per_trial": ranks,
        }
        settings |= {"model.backbone": "benchmarks.noting_devices:NotingDevices"} if ranks > 1 else {}
        command = [sys.executable, "-m", "raysearch", "search", "paper", "--out", str(job.folder / "run"), "--json"]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        variables = {"RAYSEARCH_CACHE": str(job.folder / "cache")}
        done = subprocess.run(
            command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1], env=os.environ | variables
        )
        noted = [json.loads(path.read_text()) for path in job.folder.glob("cache/devices/*.json")]
    status = json.loads(done.stdout) if done.returncode == 0 else {"checkpoints": 0, "failed": ["see above"]}
    return {name: status[name] for name in ("checkpoints", "failed")} | {"devices": noted}


def has_run(searched: dict[str, Any]) -> bool:
    return searched["checkpoints"] >= 2 and not searched["failed"]


def has_own_devices(searched: dict[str, Any]) -> bool:
    """Whether both ranks of every trial loaded their model, and each onto another device."""
    loads = searched["devices"]
    return bool(loads) and all(len(set(devices)) == 2 for devices in loads)


def verdicts(
    step: dict[str, Any],
    held: dict[str, int],
    engines: dict[int, float] | None,
    searched: dict[str, Any] | None,
    paired: dict[str, Any] | None,
) -> dict[str, bool]:
    loss, gradient, ratio = step["loss_difference"], step["gradient_difference"], held["measured"] / held["estimate"]
    tolerance = max(MIN_GRADIENT_TOLERANCE, 2 * step["careful_gradient_difference"])
    low, high = MEMORY_BOUNDS
    found = {
        f"The loss differs from plain transformers' by {loss:.2g}.": loss <= MAX_LOSS_DIFFERENCE,
        f"The gradient differs from it by {gradient:.1%} of its norm.": gradient <= tolerance,
        f"The peak memory is {held['measured'] / 1e9:.2f} GB, {ratio:.0%} of the estimate.": low <= ratio <= high,
    }
    for stage, difference in (engines or {}).items():
        words = f"Under ZeRO stage {stage}, the update differs from plain torch's by {difference:.1%} of its norm."
        found[words] = difference <= MAX_ENGINE_DIFFERENCE
    if searched:
        found["A search of two trials has run."] = has_run(searched)
    if paired:
        found["Trials of two ranks have run, each rank on its own GPU."] = has_run(paired) and has_own_devices(paired)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scaled", action="store_true")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if DEVICE != "cuda" and not arguments.scaled:
        parser.exit(1, f"These checks need a GPU, and {NO_CUDA}\n")
    with new_job(*(("scaled", 2, 1) if arguments.scaled else ("full", 8, 4)), "bfloat16") as job:
        step, held = benchmark(job), apart(memory, job)
    searched, paired = search(), search(ranks=2) if torch.cuda.device_count() > 1 else None
    passed = verdicts(step, held, engine_differences(), searched, paired)
    if arguments.json:
        found = {"passed": passed, "step": step, "memory": held, "search": searched, "two_ranks": paired}
        print(json.dumps(found, indent=1))
    else:
        for words, is_right in passed.items():
            print("passed:" if is_right else "FAILED:", words)
        print(
            f"A step has {step['careful_speedup']:.1f} times the careful loop's speed, "
            f"and {step['speedup']:.1f} the plain one's."
        )
        if DEVICE == "cuda":
            print(f"Its matrix products come to {step['raysearch']['share_of_peak']:.0%} of the card's peak.")
        if searched is None:
            print("No search was tried: raysearch's `train` extra is not installed.")
        elif paired is None:
            print("No trial of two ranks was tried: that needs two GPUs.")
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
