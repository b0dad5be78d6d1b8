"""How reading, analysis and training memory grow with the data.

python -m benchmarks.scale [--json]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from raysearch import workflows
from raysearch.corpus.manifest import read_manifest
from raysearch.text import csv_text
from tests.support.fake_runs import FakeRun, fixed

SMALL, LARGE = 30_000, 300_000


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def reading(folder: Path) -> dict[str, float]:
    """Ten times the rows take this many times as long, in one process, so without its start-up."""
    paths, labels = {}, ("anger", "joy", "neutral", "sadness")
    for size in (SMALL, LARGE):
        header = ("audio", "label", "prediction", "gender", "language", "speaker", "split")
        rows = (
            (f"{n}.wav", labels[n % 4], labels[n % 3], "fm"[n % 7 % 2], f"l{n % 5}", f"s{n % 700}", "train")
            for n in range(size)
        )
        paths[size] = folder / f"{size}.csv"
        paths[size].write_text(csv_text([header, *rows]))
    return {
        f"{name}_ratio": seconds(lambda: read(paths[LARGE])) / seconds(lambda: read(paths[SMALL]))  # noqa: B023
        for name, read in (("metrics", workflows.metrics), ("manifest", read_manifest))
    }


def analysis(folder: Path) -> dict[str, float]:
    """Whole commands on 100 trials of 20 checkpoints, with 3,000 dev utterances each."""
    fake, random = FakeRun(folder / "run", size=3000), np.random.default_rng(0)
    for number in range(100):
        penalty = random.uniform(0, 1) if number else 0.0
        curve = [(0.5 + 0.01 * epoch, 0.5 + 0.01 * epoch + 0.15 * (1 - penalty)) for epoch in range(20)]
        fake.add_trial(curve, fixed(penalty) if number > 1 else None)
    commands = {
        name: [sys.executable, "-m", "raysearch", name, fake.run.location] for name in ("front", "select", "report")
    }
    return {
        f"{name}_seconds": seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 1)  # noqa: B023
        for name, command in commands.items()
    }


def memory(folder: Path) -> dict[str, float]:
    """Peak memory of `raysearch train` as the cached features grow. Small Qwen2-Audio with a wide encoder."""
    from tests.support.corpus import tone, write_csv, write_wav
    from tests.support.tiny_models import save_qwen2_audio

    model = save_qwen2_audio(folder / "model", {"d_model": 1280, "encoder_layers": 0})
    rows = [
        {"audio": write_wav(folder / f"{n}.wav", tone(200 + n, 8)), "label": "ab"[n % 2], "gender": "fm"[n // 2 % 2]}
        | {"split": "dev" if n < 16 else "train"}
        for n in range(600)
    ]
    found = {}
    for name, size in (("small", 60), ("large", 600)):
        settings = model | {
            "data.manifest": write_csv(folder / f"{name}.csv", rows[:size]),
            "data.speech_only": False,
            "train.epochs": 1,
            "train.batch_size": 8,
        }
        command = [sys.executable, "-m", "raysearch", "train", "search_spaces/cpu.yaml", "--out", folder / name]
        environment = os.environ | {"RAYSEARCH_CACHE": str(folder / f"{name}-cache")}
        flags = [f"--set={key}={value}" for key, value in settings.items()]
        process = subprocess.Popen(
            command + flags, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        # Sampled, because a child's own high-water mark starts from that of the process that forked it.
        peak, status = 0, Path(f"/proc/{process.pid}/statm")
        while process.poll() is None:
            peak = max(peak, int(status.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"))
            time.sleep(0.02)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        found[f"{name}_features_mb"] = (
            sum(path.stat().st_size for path in (folder / f"{name}-cache").rglob("*.npy")) / 1e6
        )
        found[f"{name}_peak_mb"] = peak / 1e6
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args().json
    with contextlib.redirect_stdout(sys.stderr), tempfile.TemporaryDirectory() as name:
        found = reading(Path(name)) | analysis(Path(name)) | memory(Path(name))
    print(json.dumps(found, indent=1) if as_json else "\n".join(f"{key}: {value:.1f}" for key, value in found.items()))


if __name__ == "__main__":
    main()
