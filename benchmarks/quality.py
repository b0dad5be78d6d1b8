"""What `recommended-cpu` gives on unseen speakers, beside a logistic regression on the same features.

    python -m benchmarks.quality MANIFEST... [--work FOLDER] [--set KEY=VALUE] [--commit COMMIT] [--json]

Each manifest gets a search as shipped, and the run's own choice is then scored on the test split. The rival in
`quality_rival.py` has the same cached features, the same rows and the same corrections, and is refitted too. With
--commit, that commit's `recommended-cpu` is timed on the first manifest too.
All caches are filled off the clock. With --work, an interrupted
benchmark goes on from the searches that it had finished.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import quality_rival
from benchmarks.fill import ROOT, as_of, checked_out
from benchmarks.search import Figures, once
from raysearch.corpus.utterances import SPLITS, in_split
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import filled_cache
from raysearch.progress import ignore
from raysearch.results.results import Results
from raysearch.results.split_metrics import SplitMetrics
from raysearch.results.view import View
from raysearch.runs.folder import RunFolder
from raysearch.scoring.held_out import metrics_on_test

VIEW = View("mean_recall_gap", "observed")
WARM_UP = """
import sys, torch
from raysearch.config.loading import load_spec
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import filled_cache
from raysearch.launch.run_setup import prepare_new_run
from raysearch.model.sources.staging import stage

info, corpus = prepare_new_run(load_spec("recommended-cpu", sys.argv[1:]), "search", print, lambda *_: None)
filled_cache(backbone_for(info.spec.model), [u for u in corpus.utterances if u.split != "test"], torch.device("cpu"))
from raysearch.runs.pins import pinned
spec = pinned(info.spec, info.models)
stage(spec.model, info.labels)
if hasattr(spec, "as_probe"):
    stage(spec.as_probe().model, info.labels)
"""


def timed_search(source: Path, overrides: list[str], folder: Path) -> Figures:
    options: dict[str, Any] = {"cwd": source, "env": os.environ | {"PYTHONPATH": str(source)}, "text": True}
    subprocess.run(
        [sys.executable, "-c", as_of(source, WARM_UP), *overrides], stdout=subprocess.DEVNULL, check=True, **options
    )
    command = [sys.executable, "-m", "raysearch", "search", "recommended-cpu"]
    command += [f"--set={override}" for override in overrides]
    if source == ROOT:  # a search of probes alone encodes the altered copies
        probes_only = ["--set=model.backbone=probe", f"--out={folder / 'warm-up'}"]
        subprocess.run([*command, *probes_only], capture_output=True, check=True, **options)
    command.append(f"--out={folder / 'run'}")
    started, first = time.monotonic(), None
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as search:
        lines = []
        for line in search.stdout:
            lines.append(line)
            first = time.monotonic() - started if line.startswith("First answer") else first
    (folder / "log").write_text("".join(lines))
    if search.returncode:
        raise RuntimeError(f"The search failed. See {folder / 'log'}.")
    return {"seconds": time.monotonic() - started, "first_answer_seconds": first}


def figures_of(test: SplitMetrics, checkpoint: str) -> Figures:
    figures = test.figures(checkpoint)
    groups = {name: group.wf1 for name, group in test.harm(checkpoint, None).groups.items()}
    return {"wf1": figures.wf1, "recall_gap": figures.gap, "avg_gap": figures.avg_gap} | groups


def on_the_test_split(run: RunFolder) -> Figures:
    results, test = Results(run), metrics_on_test(run, ignore, view=VIEW)
    front, chosen = results.front, results.chosen
    rows = {"erm": front.baseline(chosen), "head": front.reference("head"), "chosen": chosen}
    models = {name: figures_of(test, row.name) for name, row in rows.items()}
    # The rival hears every clip whole, which takes the cache a few more clips than the search's windows did.
    heard = [replace(utterance, windows=None) for utterance in run.utterances]
    cache, splits = filled_cache(backbone_for(run.probe_spec.model), heard, torch.device("cpu")), []
    for members in (in_split(heard, split) for split in SPLITS):
        columns = (np.array([clip.value(column) for clip in members]) for column in ("label", "gender", "language"))
        splits.append(quality_rival.Split(np.stack([cache.get(clip) for clip in members]), *columns))
    answers = {name: quality_rival.predictions(*splits, pooling) for name, pooling in quality_rival.POOLINGS.items()}
    rivals = SplitMetrics.of_stored_test(run, answers.__getitem__, VIEW)
    return {"choice": chosen.name, "models": models | {name: figures_of(rivals, name) for name in answers}}


def benchmark(manifests: list[Path], work: Path, overrides: list[str], commit: str | None) -> Figures:
    sets, earlier = {}, None
    for manifest in manifests:
        folder = work / manifest.stem
        timed = once(folder, timed_search, ROOT, [f"data.manifest={manifest}", *overrides])
        sets[manifest.stem] = timed | on_the_test_split(RunFolder.open(folder / "run"))
    first = sets[manifests[0].stem]
    if commit:
        with checked_out(commit) as source:
            earlier = once(work / commit, timed_search, source, [f"data.manifest={manifests[0]}"])
    means = {
        name: {key: float(np.mean([result["models"][name][key] for result in sets.values()])) for key in figures}
        for name, figures in first["models"].items()
    }
    return {
        "wf1_over_rival": means["chosen"]["wf1"] - means["rival_with_deviations"]["wf1"],
        "recall_gap_share_of_erms": means["chosen"]["recall_gap"] / means["erm"]["recall_gap"],
        "first_answer_seconds": max(result["first_answer_seconds"] for result in sets.values()),
        "seconds_share_of_earlier": earlier and first["seconds"] / earlier["seconds"],
        "first_answer_share_of_earlier": earlier and first["first_answer_seconds"] / earlier["first_answer_seconds"],
        "earlier": earlier,
        "means": means,
        "sets": sets,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--work", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--commit")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work, manifests = (arguments.work or Path(scratch)).resolve(), [path.resolve() for path in arguments.manifests]
        found = benchmark(manifests, work, arguments.set, arguments.commit)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    for name, figures in found.pop("means").items():
        print(f"{name:20}", *(f"{key} {value:5.1f}" for key, value in figures.items()), sep="  ")
    print(*(f"{key}: {value:.2f}" for key, value in found.items() if isinstance(value, float)), sep="\n")


if __name__ == "__main__":
    main()
