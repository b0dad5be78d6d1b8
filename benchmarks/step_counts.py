"""The operations, bytes moved and kernels of one full-size step of `recommended`, beside an earlier commit's.

python -m benchmarks.step_counts [--commit 6cb50da] [--gigabytes 80]

Qwen2-Audio is built on the meta device, so nothing is computed and nothing is timed. The batch has 64 clips that are
as long as MELD's, and the penalty is on. Each commit cuts the batch as it would on a GPU with that much memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.fill import ROOT, checked_out
from benchmarks.step_model import clip_seconds, save_configuration
from raysearch.config.loading import load_spec
from raysearch.features.samples import SAMPLE_RATE
from raysearch.model.backbones import backbone_for
from raysearch.model.network import Network
from raysearch.training.step_memory import MEMORY_SHARES, StepPlanner

TEXT_TOKENS = (15, 35)  # before and after the audio
HELD_BYTES = 17.5e9  # by the weights, the optimiser and CUDA itself


def counted(source: Path, job: dict[str, Any]) -> dict[str, Any]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("step_counter.py")), json.dumps(job)]
    return json.loads(subprocess.check_output(command, cwd=source, env=os.environ | {"PYTHONPATH": str(source)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commit", default="6cb50da")
    parser.add_argument("--gigabytes", type=float, default=80)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, checked_out(given.commit) as earlier_source:
        save_configuration(Path(folder), "full")
        spec = load_spec("recommended", {"model.name": folder})
        backbone = backbone_for(spec.model)
        seconds = clip_seconds(spec.train.batch_size)
        audio_tokens = [backbone.audio_tokens(round(length * SAMPLE_RATE)) for length in seconds]
        with torch.device("meta"):
            network = Network(backbone, weights=False)
        planner = StepPlanner(spec, network, MEMORY_SHARES[0] * (1e9 * given.gigabytes - HELD_BYTES))
        plan = planner.plan(np.array(audio_tokens) + sum(TEXT_TOKENS), seconds)

        job = {"model": folder, "audio_tokens": audio_tokens, "text_tokens": TEXT_TOKENS}
        earlier = counted(earlier_source, job)
        planned = {"micro_batch_size": plan.layout.micro_batch_size, "recomputed_share": plan.recomputed_share}
        now = counted(ROOT, job | {"plan": planned})
    shares = {key: now[key] / earlier[key] for key in ("operations", "bytes_moved", "kernels")}
    print(json.dumps({"earlier": earlier, "now": now, "plan": asdict(plan), "share_of_earlier": shares}, indent=1))


if __name__ == "__main__":
    main()
