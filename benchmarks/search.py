"""Wall time of whole searches, start-up included, against a careful script that follows Ray's guide.

    python -m benchmarks.search MANIFEST [--seeds 3] [--trials 24] [--work FOLDER] [--json]

For each seed: the baseline's search; raysearch on exactly the baseline's trials with no early stopping; and raysearch
as shipped, until it has the baseline's final hypervolume. All read the same warm feature cache. It takes about 25
minutes a seed on two cores. With --work, an interrupted benchmark goes on from the searches that it had finished.
"""

import argparse
import itertools
import json
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from raysearch.config.loading import load_spec
from raysearch.config.settings import ERM, PAPER
from raysearch.config.spec import Spec
from raysearch.fairness import pareto
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.workflows.run_setup import prepared

SPEC = Path(__file__).parents[1] / "search_spaces" / "cpu.yaml"
Figures = dict[str, Any]


def prepare_baseline(spec: Spec, folder: Path) -> float:
    """Fill the cache, and hand the baseline its features ready to use. Returns the W-F1 of guessing."""
    from raysearch.model.hub import model_folder
    from raysearch.training.engine import TorchEngine
    from raysearch.training.session import Session

    info, corpus = prepared(spec, "search", ignore, ignore)
    session = Session(corpus.utterances, info.labels, TorchEngine)
    session.prepare(spec)
    projector, data = session.engine.network.parts.projector, {}
    for name, split in (("train", session.train), ("dev", session.dev)):
        batch, utterances = split.examples.batch(range(len(split.examples))), split.examples.utterances
        data[f"{name}_features"] = np.stack([(clip - projector.mean) / projector.deviation for clip in batch.features])
        data[f"{name}_targets"] = split.examples.targets.astype(np.int64)
        data[f"{name}_languages"] = np.array([utterance.language for utterance in utterances])
        data[f"{name}_genders"] = np.array([utterance.gender for utterance in utterances])
    lora = spec.model.lora
    job = spec.train.model_dump() | {
        "lm": str(model_folder(spec.model.lm)),
        "layers": spec.model.lm_layers,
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


def run_baseline(spec: Spec, folder: Path) -> Figures:
    guessing = prepare_baseline(spec, folder)
    started = time.time()
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "benchmarks.search_baseline", str(folder)]
        subprocess.run(command, stdout=log, stderr=log, check=True)
    seconds = time.time() - started
    trials = [json.loads(path.read_text()) for path in sorted(folder.glob("trial-*.json"))]
    points = np.array([(point["wf1"], point["gap"]) for trial in trials for point in trial["points"]])
    min_wf1 = pareto.collapse_threshold(guessing, max(point["wf1"] for point in trials[0]["points"]))
    return {
        "seconds": seconds,
        "hypervolume": pareto.hypervolume(points[points[:, 0] >= min_wf1], guessing, pareto.REFERENCE_GAP),
        "min_wf1": min_wf1,
        "settings": [trial["settings"] for trial in trials],
    }


def start_search(spec: Spec, folder: Path) -> subprocess.Popen[bytes]:
    (folder / "spec.yaml").write_text(spec.model_dump_json())
    command = [sys.executable, "-m", "raysearch", "search", str(folder / "spec.yaml"), "--out", str(folder / "run")]
    with (folder / "log").open("w") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def run_same_trials(spec: Spec, baseline: Figures, folder: Path) -> Figures:
    listed = {"space": {}, "search.include": baseline["settings"], "search.early_stopping": False}
    started = time.time()
    if start_search(spec.with_settings(listed), folder).wait():
        raise RuntimeError(f"The search failed. See {folder / 'log'}.")
    seconds, run = time.time() - started, RunFolder.open(folder / "run")
    checkpoints, trials = run.checkpoints(), run.trials()
    workers = {checkpoint.worker for checkpoint in checkpoints}
    busy = span = 0.0
    pauses = []  # from the end of one trial's last evaluation to the first work on the next
    for worker in workers:
        own = sorted((c for c in checkpoints if c.worker == worker), key=lambda c: c.recorded)
        busy += sum(checkpoint.seconds for checkpoint in own if not checkpoint.shared_from)
        span += own[-1].recorded - own[0].recorded + own[0].seconds
        trained = [checkpoint for checkpoint in own if not checkpoint.shared_from]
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


def run_to_hypervolume(spec: Spec, baseline: Figures, folder: Path) -> Figures:
    """It has up to four times the trials, and half the baseline's time. `seconds` is None if that is too little."""
    started, run = time.time(), RunFolder(folder / "run")
    search = start_search(spec.with_settings({"search.trials": 4 * len(baseline["settings"])}), folder)
    seconds, reached = None, 0.0
    while seconds is None and search.poll() is None and time.time() - started < baseline["seconds"] / 2:
        time.sleep(3)
        sound = sorted((c for c in run.checkpoints() if c.wf1 >= baseline["min_wf1"]), key=lambda c: c.recorded)
        points = np.array([(checkpoint.wf1, checkpoint.gap) for checkpoint in sound])
        for count, checkpoint in enumerate(sound, 1):
            reached = pareto.hypervolume(points[:count], run.info.guessing_wf1, pareto.REFERENCE_GAP)
            if reached >= baseline["hypervolume"]:
                seconds = checkpoint.recorded - started
                break
    search.send_signal(signal.SIGTERM)
    search.wait()
    return {"seconds": seconds, "hypervolume": reached, "trials": len(run.trials())}


def once(folder: Path, measure: Callable[..., Figures], *arguments: Any) -> Figures:
    kept = folder / "figures.json"
    if not kept.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        kept.write_text(json.dumps(measure(*arguments, folder)))
    return json.loads(kept.read_text())


def benchmark(manifest: str, seeds: int, trials: int, work: Path) -> Figures:
    found = []
    for seed in range(seeds):
        settings = {"data.manifest": manifest, "search.trials": trials, "train.seed": seed, "search.seed": seed}
        spec = load_spec(SPEC, settings)
        baseline = once(work / f"baseline-{seed}", run_baseline, spec)
        same = once(work / f"same-trials-{seed}", run_same_trials, spec, baseline)
        race = once(work / f"same-hypervolume-{seed}", run_to_hypervolume, spec, baseline)
        found.append(
            {
                "same_trials_speedup": baseline["seconds"] / same["seconds"],
                "same_hypervolume_speedup": baseline["seconds"] / race["seconds"] if race["seconds"] else 0.0,
                "baseline": {name: baseline[name] for name in ("seconds", "hypervolume")},
                "same_trials": same,
                "same_hypervolume": race,
            }
        )
    names = ("same_trials_speedup", "same_hypervolume_speedup")
    return {name: statistics.median(entry[name] for entry in found) for name in names} | {"seeds": found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        found = benchmark(arguments.manifest, arguments.seeds, arguments.trials, work)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    print(f"Same trials: {found['same_trials_speedup']:.1f} times as fast (median of {arguments.seeds} seeds).")
    print(f"Same hypervolume: {found['same_hypervolume_speedup']:.1f} times as fast (0: not reached).")


if __name__ == "__main__":
    main()
