"""From audio files to a filled feature cache, beside an earlier commit, and with another process on one core.

    python -m benchmarks.fill MANIFEST [--clips 1500] [--commit 649d520] [--json]

Every side checks the same clips and encodes them with whisper-tiny into an empty cache. Imports are off the clock.
The earlier commit is timed both as its `train` filled a cache, in one process, and as its `search` did, in one a core.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
# It runs under either commit. The first process checks the audio, and then all fill the cache.
FILL = """
import contextlib, multiprocessing, sys, time
import torch
from raysearch.config.loading import load_spec
from raysearch.features.cache import cache_root
from raysearch.corpus.check import check_clips
from raysearch.corpus.manifest import read_corpus
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import filled_cache

manifest, clips, processes, threads = sys.argv[1], *map(int, sys.argv[2:])
spec = load_spec({"data.manifest": manifest, "model.encoder": "openai/whisper-tiny", "model.encoder_layers": "all"})
torch.set_num_threads(1)
backbone, listed = backbone_for(spec.model), read_corpus(spec.data)
backbone.load_encoder(), backbone.feature_extractor, backbone.encoder_identity()
decoded = sys.modules.get("raysearch.features.decoded")
once = decoded.decoding_once(cache_root()) if decoded else contextlib.nullcontext()

def fill():
    torch.set_num_threads(threads)
    filled_cache(backbone, usable, torch.device("cpu"))

with once:
    started = time.monotonic()
    usable = check_clips(listed[:: max(len(listed) // clips, 1)][:clips], spec.data).utterances
    others = [multiprocessing.get_context("fork").Process(target=fill) for _ in range(processes - 1)]
    for other in others:
        other.start()
    fill()
    for other in others:
        other.join()
print(len(usable) / (time.monotonic() - started))
"""


@contextlib.contextmanager
def checked_out(commit: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def as_of(source: Path, script: str) -> str:
    """With the names that its modules have in that source."""
    if not (source / "raysearch/data").exists():
        return script
    script = re.sub(r"raysearch\.(corpus|features)\.", "raysearch.data.", script)
    return script.replace(".launch.", ".workflows.").replace("prepare_new_run", "prepared")


@contextlib.contextmanager
def one_core_taken() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def clips_a_second(source: Path, manifest: Path, clips: int, processes: int, threads: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(source), "RAYSEARCH_CACHE": cache}
        command = [sys.executable, "-c", as_of(source, FILL), *map(str, (manifest, clips, processes, threads))]
        return float(subprocess.check_output(command, cwd=source, env=environment).split()[-1])


def benchmark(manifest: Path, clips: int, commit: str) -> dict[str, float]:
    cores = os.cpu_count() or 1
    with checked_out(commit) as earlier:
        found = {
            "earlier_one_process": clips_a_second(earlier, manifest, clips, 1, cores),
            "now": clips_a_second(ROOT, manifest, clips, 1, cores),
            "earlier_process_per_core": clips_a_second(earlier, manifest, clips, cores, 1),
        }
        with one_core_taken():
            found["busy_one_thread"] = clips_a_second(ROOT, manifest, clips // 3, 1, 1)
            found["busy_two_threads"] = clips_a_second(ROOT, manifest, clips // 3, 1, 2)
            found["busy_earlier_two_threads"] = clips_a_second(earlier, manifest, clips // 15, 1, 2)
    return found | {
        "speedup": found["now"] / max(found["earlier_one_process"], found["earlier_process_per_core"]),
        "one_process_speedup": found["now"] / found["earlier_one_process"],
        "busy_two_threads_over_one": found["busy_two_threads"] / found["busy_one_thread"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--clips", type=int, default=1500)
    parser.add_argument("--commit", default="649d520")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    found = benchmark(arguments.manifest.resolve(), arguments.clips, arguments.commit)
    lines = (f"{name.replace('_', ' ')}: {value:.2f}" for name, value in found.items())
    print(json.dumps(found, indent=1) if arguments.json else "Clips a second, and their ratios:\n" + "\n".join(lines))


if __name__ == "__main__":
    main()
