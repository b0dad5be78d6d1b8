"""How soon and how fast the light install labels clips, beside an earlier commit's full install, in one run.

python -m benchmarks.light EXPORT MANIFEST --commit 6cb50da --earlier-export FOLDER [--environment FOLDER]

It installs `.[predict]` into a fresh environment. The earlier commit runs in this one, on an export that it wrote. The
two take turns. The light install's probabilities are also compared with those of torch, on the same export.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.fill import ROOT, checked_out
from raysearch.corpus.manifest import read_manifest
from raysearch.scoring.model_loading import read_model
from raysearch.scoring.predictor import Predictor

CLIPS = 100
TURNS = 3
FURTHER_CLIPS = """
import json, sys, time
import raysearch
model = raysearch.load(sys.argv[1])
model.predict(sys.argv[2])
started = time.perf_counter()
results = model.predict(sys.argv[2:])
together = (time.perf_counter() - started) / len(results)
started = time.perf_counter()
for clip in sys.argv[2:22]:
    model.predict(clip)
print(json.dumps({"together": together, "singly": (time.perf_counter() - started) / 20, "results": results}))
"""


def light_python(folder: Path) -> Path:
    """Install raysearch with only its `predict` extra, and return that environment's Python."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", f"{ROOT}[predict]"], env=_environment(None), check=True)
    return python


def _environment(source: Path | None) -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | (
        {"PYTHONPATH": str(source)} if source else {}
    )


def timed(python: Path, source: Path | None, export: Path, clips: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {"env": _environment(source), "cwd": export, "check": True, "capture_output": True}
    started = time.perf_counter()
    subprocess.run([python, "-m", "raysearch", "predict", export, clips[0]], **options)
    first = time.perf_counter() - started
    return {"first": first} | json.loads(
        subprocess.run([python, "-c", FURTHER_CLIPS, export, *clips], **options).stdout
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("export", type=Path)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--commit", required=True)
    parser.add_argument("--earlier-export", type=Path, required=True)
    parser.add_argument("--environment", type=Path, help="A folder that keeps the light install.")
    given = parser.parse_args()
    clips = [row.audio for row in random.Random(0).sample(read_manifest(given.manifest), CLIPS)]
    with tempfile.TemporaryDirectory() as scratch, checked_out(given.commit) as source:
        folder = (given.environment or Path(scratch)).resolve()
        python = light_python(folder)
        megabytes = sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6
        turns: dict[str, list[dict[str, Any]]] = {"light": [], "earlier": []}
        for _ in range(TURNS):
            turns["light"].append(timed(python, None, given.export.resolve(), clips))
            turns["earlier"].append(timed(Path(sys.executable), source, given.earlier_export.resolve(), clips))

    found: dict[str, Any] = {"environment_megabytes": megabytes}
    for key in ("first", "together", "singly"):
        light, earlier = (statistics.median(turn[key] for turn in turns[side]) for side in turns)
        found[key] = {"light_seconds": light, "earlier_seconds": earlier, "ratio": earlier / light}
    on_torch = Predictor(read_model(given.export, None, (), False, "torch")).predict(clips)
    pairs = zip(turns["light"][0]["results"], on_torch, strict=True)
    differences = [np.subtract(*(list(row["probabilities"].values()) for row in pair)) for pair in pairs]
    print(json.dumps(found | {"largest_difference": float(np.abs(differences).max())}, indent=1))


if __name__ == "__main__":
    main()
