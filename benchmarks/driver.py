"""How well the driver keeps up with many slots, when trials do nothing but sleep.

    python -m benchmarks.driver [--slots 32] [--trials 1000] [--seconds 8] [--json]

Tune, the searcher with TPE, the scheduler, the trials' actors, retention and the run folder are the real ones. Each
worker is a thread of its trial's actor, which sleeps and then writes a checkpoint with made-up predictions.
"""

import argparse
import json
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import psutil

from raysearch.config.sections import Resources
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.search.runtime.connection import ray_cluster
from raysearch.search.runtime.output_capture import output_to
from tests.support.fake_runs import FakeRun

EVALUATIONS = 2
DEV_SIZE = 320


def search(run: RunFolder, slots: int, log: Path) -> None:
    from raysearch.search.runtime import monitor
    from raysearch.search.runtime.tuning import run_trials
    from tests.support.sleepers import SleepingTrial

    with mock.patch.object(monitor, "slots_now", lambda *_: slots):
        run_trials(run, [], log, ignore, ignore, ignore, SleepingTrial)


def benchmark(slots: int, trials: int, seconds: float, folder: Path) -> dict[str, Any]:
    settings = {
        "search.trials": trials,
        "train.epochs": EVALUATIONS,
        "train.warmup_steps": round(1000 * seconds / EVALUATIONS),
    }
    run, me, samples = FakeRun(folder / "run", DEV_SIZE, settings).run, psutil.Process(), []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            samples.append((time.time(), sum(me.cpu_times()[:2]), me.memory_info().rss))

    threading.Thread(target=watch, daemon=True).start()
    with output_to(folder / "log"), ray_cluster("local", Resources(gpus_per_worker=0)):
        search(run, slots, folder / "log")
    done.set()
    when, cpu, memory = np.array(samples).T
    started = [trial.started for trial in run.trials()]

    def near(count: int) -> dict[str, float]:
        """Over the trials just before that count, but for the first round of slots."""
        first = max(count - trials // 10, slots)
        times = [started[first], started[count - 1]]
        spent = np.diff(np.interp(times, when, cpu))[0]
        return {"seconds_per_trial": spent / (count - 1 - first), "bytes": np.interp(times[1], when, memory)}

    # From the end of start-up, when every slot has begun its second trial, until no trial is left to start.
    begin, end = started[2 * slots - 1], started[-1]
    work = sum(max(min(c.recorded, end) - max(c.recorded - c.seconds, begin), 0) for c in run.checkpoints())
    early, late = near(trials // 10), near(trials)
    return {
        "busy": work / (slots * (end - begin)),
        "time_growth": late["seconds_per_trial"] / early["seconds_per_trial"],
        "memory_growth": late["bytes"] / early["bytes"],
        "trials": len(run.trial_ends()),
        "start_up_seconds": begin - started[0],
        "after_a_tenth": early,
        "at_the_end": late,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--slots", type=int, default=32)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=8, help="that a whole trial sleeps, on average")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.trials < 20 * arguments.slots:
        parser.error("--trials must be at least 20 times --slots, or its first tenth is all start-up")
    with tempfile.TemporaryDirectory() as folder:
        found = benchmark(arguments.slots, arguments.trials, arguments.seconds, Path(folder))
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    print(
        f"Slots were busy {found['busy']:.0%} of the time. From a tenth of the trials to the last, the driver's time "
        f"per trial grew {found['time_growth']:.1f}-fold and its memory {found['memory_growth']:.1f}-fold."
    )


if __name__ == "__main__":
    main()
