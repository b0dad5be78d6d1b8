"""Qwen2-Audio at its full size, through the commands that a user runs: one step, a merged export and a prediction.

python -m benchmarks.full_size [--size full|scaled] [--work FOLDER]

The weights are random and in bfloat16, in shards with the published names. It needs 24 GB of memory, and 35 GB of disk.
It gives each command's seconds and peak memory, and the training's peak beside the estimate of `--dry-run`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import huggingface_hub as hub
import numpy as np
import safetensors.torch
import torch
import transformers

from benchmarks.step import apart
from benchmarks.step_model import SIZES, save_configuration
from raysearch.features.samples import SAMPLE_RATE, wav_bytes

# From the beginnings of the names in transformers' class to those in the published files.
PUBLISHED_NAMES = {
    "model.language_model.": "language_model.model.",
    "lm_head.": "language_model.lm_head.",
    "model.": "",
}


def published_name(name: str) -> str:
    beginning = next(beginning for beginning in PUBLISHED_NAMES if name.startswith(beginning))
    return PUBLISHED_NAMES[beginning] + name.removeprefix(beginning)


def save_random_model(folder: Path, size: str) -> None:
    """Write one shard at a time. The weights repeat one block of random numbers, since drawing them all is slow."""
    config = save_configuration(folder, size)
    with torch.device("meta"):
        model = transformers.Qwen2AudioForConditionalGeneration(config).bfloat16()
    shapes = {published_name(name): weight for name, weight in model.state_dict().items()}
    block = (0.02 * torch.randn(10_000_019, generator=torch.Generator().manual_seed(0))).bfloat16()

    def random_weight(name: str) -> torch.Tensor:
        count = shapes[name].numel()
        if "norm" in name and name.endswith("weight"):
            return torch.ones(count, dtype=torch.bfloat16)
        return block.repeat(-(-count // len(block)))[:count].view(shapes[name].shape).clone()

    split = hub.split_state_dict_into_shards_factory(
        shapes,
        get_storage_size=lambda weight: weight.nbytes,
        filename_pattern="model{suffix}.safetensors",
        max_shard_size="4GB",
    )
    for file, names in split.filename_to_tensors.items():
        safetensors.torch.save_file({name: random_weight(name) for name in names}, folder / file, {"format": "pt"})
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))


def write_corpus(folder: Path) -> Path:
    """Write two clips of noise for training, and four for dev, which needs both labels in both groups for a gap."""
    random = np.random.default_rng(0)
    rows = ["anger,female,train", "joy,male,train"]
    rows += [f"{label},{gender},dev" for label in ("anger", "joy") for gender in ("female", "male")]
    lines = ["audio,speaker,label,gender,split"]
    for number, row in enumerate(rows):
        (folder / f"{number}.wav").write_bytes(wav_bytes(0.1 * random.standard_normal(SAMPLE_RATE)))
        lines.append(f"{number}.wav,speaker{number},{row}")
    (folder / "manifest.csv").write_text("\n".join(lines))
    return folder / "manifest.csv"


def measured(*arguments: object, cache: Path) -> tuple[Any, dict[str, float]]:
    """Run a command. Return its result, its seconds and its peak memory, which includes the files that it maps."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "raysearch", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"RAYSEARCH_CACHE": str(cache)}) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed, with status {status}.")
    return json.loads(output), {
        "seconds": time.perf_counter() - started,
        "peak_gigabytes": usage.ru_maxrss * 1024 / 1e9,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", choices=SIZES, default="full")
    parser.add_argument("--work", type=Path, help="Where the temporary files go.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.work) as scratch:
        work = Path(scratch).resolve()
        cache = work / "cache"
        apart(save_random_model, work / "base", given.size)
        settings = {
            "model.name": work / "base",
            "data.manifest": write_corpus(work),
            "data.speech_only": False,
            "train.epochs": 1,
            "train.batch_size": 2,
            "train.copies": 0,
            "objective.branch_at": "null",
        }
        spec = ["recommended", *(f"--set={key}={value}" for key, value in settings.items())]
        plan, _ = measured("search", *spec, "--dry-run", cache=cache)
        _, training = measured("train", *spec, "--out", work / "run", cache=cache)
        export = ["export", work / "run", "--checkpoint=t000-e01", "--merge", "--out", work / "model"]
        _, exporting = measured(*export, cache=cache)
        answer, predicting = measured("predict", work / "model", work / "0.wav", cache=cache)
    estimate = plan["memory_per_worker"]["total"] / 1e9
    found = {"parameters": plan["parameters"], "estimate_gigabytes": estimate, "answer": answer}
    print(json.dumps(found | {"train": training, "export": exporting, "predict": predicting}, indent=1))


if __name__ == "__main__":
    main()
