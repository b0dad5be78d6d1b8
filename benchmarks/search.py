"""Wall time of whole searches, start-up included, against the usual script and a careful one.

    python -m benchmarks.search MANIFEST [--seeds 3] [--trials 24] [--work FOLDER] [--set KEY=VALUE] [--json]

For each seed: the search of each rival in `search_baseline.py`; raysearch on exactly the careful one's trials; and
raysearch as shipped, for as long as the careful one took. A search's held-out score is the
hypervolume, on the test split, of the front that it has picked on dev. It is measured off the clock. All read the same
warm feature cache. `benchmarks.branching` runs last. With --work, an interrupted benchmark goes on where it was.
"""

import argparse
import contextlib
import functools
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.branching import branching
from raysearch.config.loading import load_spec, override
from raysearch.config.settings import ERM, PAPER
from raysearch.config.spec import Spec
from raysearch.corpus.folds import SCORED
from raysearch.fairness import pareto
from raysearch.fairness.measures import REFERENCE_GAP
from raysearch.launch.run_setup import prepare_new_run
from raysearch.progress import ignore
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder
from raysearch.scoring.held_out import metrics_on_test

SPEC = Path(__file__).parents[1] / "search_spaces" / "cpu.yaml"
SPEEDUPS = {
    "careful_same_trials_speedup": "The careful script's trials",
    "careful_same_quality_speedup": "The careful script's held-out score",
    "same_trials_speedup": "As many trials as the usual script",
    "same_hypervolume_speedup": "The usual script's dev hypervolume",
}
Figures = dict[str, Any]


def prepare_baseline(spec: Spec, folder: Path) -> float:
    """Fill the cache, and hand the baseline its features ready to use. Returns the W-F1 of guessing."""
    from raysearch.model.sources.hub import source_of
    from raysearch.training.engine import TorchEngine
    from raysearch.training.session import Session

    info, corpus = prepare_new_run(spec, "search", ignore, ignore)
    session = Session(
        [replace(u, split=SCORED) if u.split == "test" else u for u in corpus.utterances], info.labels, TorchEngine
    )
    session.prepare(spec)
    projector, data = session.engine.network.parts.projector, {}
    for name, examples in (("train", session.train.examples), ("dev", session.dev.examples), ("test", session.fold)):
        batch, utterances = examples.batch(range(len(examples))), examples.utterances
        heard = map(session.backbone.for_the_projector, batch.features)
        data[f"{name}_features"] = np.stack([(clip - projector.mean) / projector.deviation for clip in heard])
        data[f"{name}_targets"] = examples.targets.astype(np.int64)
        data[f"{name}_languages"] = np.array([utterance.language for utterance in utterances])
        data[f"{name}_genders"] = np.array([utterance.gender for utterance in utterances])
    lora = spec.model.lora
    job = spec.train.model_dump() | {
        "lm": str(source_of(spec.model.lm).folder),
        "layers": spec.model.lm_layers,
        "dtype": spec.model.dtype,
        "lora": {"r": lora.r, "lora_alpha": lora.alpha, "lora_dropout": lora.dropout},
        "question": list(batch.prompts[0].after),
        "answers": batch.answer_ids,
        "guessing": info.guessing_wf1,
        "space": spec.model_dump()["space"],
        "first": [ERM, PAPER],
        "trials": spec.search.trials,
    }
    np.savez(folder / "data.npz", **data)
    (folder / "job.json").write_text(json.dumps(job))
    return info.guessing_wf1


def run_rival(spec: Spec, kind: str, folder: Path) -> Figures:
    guessing = prepare_baseline(spec, folder)
    started = time.time()
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "benchmarks.search_baseline", str(folder), kind]
        subprocess.run(command, stdout=log, stderr=log, check=True)
    seconds = time.time() - started
    trials = [json.loads(path.read_text()) for path in sorted(folder.glob("trial-*.json"))]
    min_wf1 = pareto.collapse_threshold(guessing, max(point["wf1"] for point in trials[0]["points"]))
    sound = [point for trial in trials for point in trial["points"] if point["wf1"] >= min_wf1]
    points = np.array([(point["wf1"], point["gap"]) for point in sound])
    figures = {
        "seconds": seconds,
        "hypervolume": pareto.hypervolume(points, guessing, REFERENCE_GAP),
        "min_wf1": min_wf1,
        "settings": [trial["settings"] for trial in trials],
    }
    if kind == "careful":
        held_out = on_the_test_split(folder, itertools.compress(sound, pareto.on_front(points)))
        figures["held_out"] = pareto.hypervolume(held_out, guessing, REFERENCE_GAP)
    return figures


def on_the_test_split(folder: Path, points: Iterable[Figures]) -> np.ndarray:
    import torch

    from benchmarks.search_training import Model

    model, found = Model(folder), []
    for point in points:
        model.load_state_dict(torch.load(point["weights"]), strict=False)
        figures = model.evaluate("test")
        found.append((figures["wf1"], figures["gap"]))
    return np.array(found)


def start_search(spec: Spec, folder: Path) -> subprocess.Popen[bytes]:
    (folder / "spec.yaml").write_text(spec.model_dump_json())
    command = [sys.executable, "-m", "raysearch", "search", str(folder / "spec.yaml"), "--out", str(folder / "run")]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def run_same_trials(spec: Spec, baseline: Figures, folder: Path) -> Figures:
    listed = {"space": {}, "search.include": baseline["settings"]}
    started = time.time()
    if start_search(spec.with_settings(listed), folder).wait():
        raise RuntimeError(f"The search failed. See {folder / 'log'}.")
    seconds, run = time.time() - started, RunFolder.open(folder / "run")
    checkpoints, trials = run.checkpoints(), run.trials()
    workers = {checkpoint.worker for checkpoint in checkpoints}
    busy = span = 0.0
    pauses = []  # from the end of one trial's last evaluation to the first work on the next
    for worker in workers:
        of_worker = sorted((c for c in checkpoints if c.worker == worker), key=lambda c: c.recorded)
        busy += sum(checkpoint.seconds for checkpoint in of_worker if not checkpoint.shared_from)
        span += of_worker[-1].recorded - of_worker[0].recorded + of_worker[0].seconds
        trained = [checkpoint for checkpoint in of_worker if not checkpoint.shared_from]
        pauses += [b.recorded - b.seconds - a.recorded for a, b in itertools.pairwise(trained) if a.trial != b.trial]
    return {
        "seconds": seconds,
        "trials": len(trials),
        "start_up_seconds": min(c.recorded - c.seconds for c in checkpoints) - started,
        "shared_epochs": sum(bool(checkpoint.shared_from) for checkpoint in checkpoints),
        "busy": busy / span,
        "trial_start_seconds": statistics.median(pauses),
        "slowest_trial_start_seconds": max(pauses),
    }


def run_as_shipped(spec: Spec, careful: Figures, folder: Path) -> Figures:
    """After each checkpoint: the seconds so far, the dev hypervolume, and the held-out score."""
    started = time.time()
    search = start_search(
        spec.with_settings({"search.trials": 4 * len(careful["settings"]), "search.prune": False}), folder
    )
    with contextlib.suppress(subprocess.TimeoutExpired):
        search.wait(careful["seconds"])
    search.terminate()
    search.wait()
    run = RunFolder.open(folder / "run")
    rows, test = sorted(Front.of_run(run).rows, key=lambda row: row.recorded), metrics_on_test(run, ignore)
    history, measured = [], functools.cache(lambda name: (test.figures(name).wf1, test.figures(name).gap))
    for count, row in enumerate(rows, 1):
        front = Front.of_rows(rows[:count], run.info, careful["min_wf1"])
        held_out = np.array([measured(member.name) for member in front.members]).reshape(-1, 2)
        score = pareto.hypervolume(held_out, front.guessing, front.reference_gap)
        history.append({"seconds": row.recorded - started, "hypervolume": front.hypervolume, "held_out": score})
    return {"history": history, "trials": len(run.trials())}


def sooner(history: list[Figures], rival: Figures, figure: str) -> float:
    """How many times sooner the rival's final figure was reached for good; 0 if it was not."""
    kept = list(itertools.takewhile(lambda entry: entry[figure] >= rival[figure], reversed(history)))
    return rival["seconds"] / kept[-1]["seconds"] if kept else 0.0


def once(folder: Path, measure: Callable[..., Figures], *arguments: Any) -> Figures:
    kept = folder / "figures.json"
    if not kept.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        kept.write_text(json.dumps(measure(*arguments, folder)))
    return json.loads(kept.read_text())


def benchmark(manifest: str, seeds: int, trials: int, work: Path, overrides: list[str]) -> Figures:
    found = []
    for seed in range(seeds):
        settings = {"data.manifest": manifest, "search.trials": trials, "train.seed": seed, "search.seed": seed}
        spec = override(load_spec(SPEC, settings), overrides)
        usual, careful = (once(work / f"{kind}-{seed}", run_rival, spec, kind) for kind in ("usual", "careful"))
        same = once(work / f"same-trials-{seed}", run_same_trials, spec, careful)
        race = once(work / f"as-shipped-{seed}", run_as_shipped, spec, careful)
        found.append(
            {
                "same_trials_speedup": usual["seconds"] / same["seconds"],
                "careful_same_trials_speedup": careful["seconds"] / same["seconds"],
                "same_hypervolume_speedup": sooner(race["history"], usual, "hypervolume"),
                "careful_same_quality_speedup": sooner(race["history"], careful, "held_out"),
                "baseline": {name: usual[name] for name in ("seconds", "hypervolume")},
                "careful": {name: careful[name] for name in ("seconds", "hypervolume", "held_out")},
                "same_trials": same,
                "same_hypervolume": race["history"][-1] | {"trials": race["trials"]},
            }
        )
    medians = {name: statistics.median(entry[name] for entry in found) for name in SPEEDUPS}
    return medians | branching(manifest, keep=work / "branching") | {"seeds": found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every side")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        found = benchmark(arguments.manifest, arguments.seeds, arguments.trials, work, arguments.set)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    for name, words in SPEEDUPS.items():
        print(f"{words}: {found[name]:.2f} times as fast (the median of {arguments.seeds} seeds; 0 is not reached).")
    share = found["branched_epochs_share"]
    print(f"Branches equal whole trials in {share:.0%} of their epochs." if share else "Branches fall short.")


if __name__ == "__main__":
    main()
