"""How long each step from a manifest to a prediction takes, as a command and as a call from Python.

python -m benchmarks.commands MANIFEST... [--set KEY=VALUE]

Each manifest goes through the steps three times, into new folders. The first time, the commands fill whatever the cache
lacks. The second time, they find it warm. The third time, one Python process calls the functions, with torch
already imported. `predict` labels 100 of the test clips.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.step import apart
from raysearch import workflows
from raysearch.corpus.manifest import read_manifest
from raysearch.corpus.utterances import in_split

CLIPS = 100


def seconds_of(call: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    call(*arguments, **options)
    return round(time.perf_counter() - started, 1)


def by_command(manifest: Path, overrides: list[str], clips: list[str], work: Path) -> dict[str, float]:
    flags = [f"--set={override}" for override in overrides]
    steps = {
        "check": [manifest],
        "search": ["recommended-cpu", *flags, "--out", work / "run"],
        "confirm": [work / "run"],
        "export": [work / "run", "--out", work / "model"],
        "evaluate": [work / "model", manifest],
        "predict": [work / "model", *clips],
    }
    command = [sys.executable, "-m", "raysearch"]
    return {
        name: seconds_of(subprocess.run, [*command, name, *arguments], check=True, stdout=sys.stderr)
        for name, arguments in steps.items()
    }


def from_python(manifest: Path, overrides: list[str], clips: list[str], work: Path) -> dict[str, float]:
    steps = {
        "check": [manifest],
        "search": ["recommended-cpu", work / "run", overrides],
        "confirm": [work / "run"],
        "export": [work / "run", work / "model"],
        "evaluate": [work / "model", manifest],
        "predict": [work / "model", clips],
    }
    return {name: seconds_of(getattr(workflows, name), *arguments) for name, arguments in steps.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    for manifest in given.manifests:
        clips = [clip.audio for clip in in_split(read_manifest(manifest), "test")[:CLIPS]]
        task = (manifest, [f"data.manifest={manifest}", *given.set], clips)
        with tempfile.TemporaryDirectory() as work:
            found = {
                "first_commands": by_command(*task, Path(work, "first")),
                "warm_commands": by_command(*task, Path(work, "warm")),
                "warm_python": apart(from_python, *task, Path(work, "python")),
            }
        print(json.dumps({"manifest": manifest.name} | found), flush=True)


if __name__ == "__main__":
    main()
