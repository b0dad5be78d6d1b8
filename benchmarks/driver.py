"""How well the driver keeps up with many slots, when trials do nothing but sleep.

    python -m benchmarks.driver [--slots 32] [--trials 1000] [--seconds 8] [--json]

Tune, the searcher with TPE, the scheduler, the board, pruning and the run folder are the real ones. The workers are
threads of one actor, which sleep and then write a checkpoint with made-up predictions.
"""

import argparse
import json
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from raysearch.config.sections import Resources
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Checkpoint
from raysearch.search.runtime.connection import ray_cluster
from raysearch.search.runtime.output_capture import output_to
from tests.support.fake_runs import LABELS, FakeRun

EVALUATIONS = 2
DEV_SIZE = 320


class Sleepers:
    def serve(self, board: Any, slot: int, location: str, seconds: float) -> None:
        import ray

        from raysearch.search.runtime.worker import Link

        run, random = RunFolder(location), np.random.default_rng(slot)
        link = Link(board, ray.get(board.launch.remote(slot, [])), 0)
        while order := link.next_order():
            for evaluation in range(order.after + 1, EVALUATIONS + 1):
                slept = seconds / EVALUATIONS * random.uniform(0.5, 1.5)
                time.sleep(slept)
                gaps = ("avg_gap", "gap", "worst_language_gap", "worst_recall_gap", "loss_gap")
                checkpoint = Checkpoint(
                    **dict.fromkeys(("evaluation", "epoch", "step"), evaluation),
                    **dict.fromkeys(("wf1", "acc"), random.normal(60, 5)),
                    **dict.fromkeys(gaps, random.gamma(4, 1.5)),
                    **dict.fromkeys(("lambda", "dev_loss", "train_loss", "dev_seconds"), 0),
                    trial=order.trial,
                    mode="fixed",
                    measure="avg_gap",
                    seconds=slept,
                    worker=str(slot),
                    stop="epochs" if evaluation == EVALUATIONS else None,
                )
                predictions = pa.table({"prediction": random.choice(LABELS, DEV_SIZE)})
                run.add_checkpoint(checkpoint, {"adapter_config.json": b"{}"}, predictions, None)
                if not link.answer(checkpoint):
                    break


def search(run: RunFolder, slots: int, seconds: float, log: Path) -> None:
    import ray

    from raysearch.search.runtime.pool import Pool
    from raysearch.search.runtime.tuning import run_trials

    sleepers = ray.remote(Sleepers).options(num_cpus=0, max_concurrency=slots).remote()

    class SleepingPool(Pool):
        def _capacity(self) -> int:
            return slots

        def _run_workers(self, slot: int) -> None:
            ray.get(sleepers.serve.remote(self.board, slot, run.location, seconds))

    def quiet(*_: object) -> None:
        pass

    run_trials(run, [], run.info.trial_budget(), log, quiet, quiet, quiet, SleepingPool)


def benchmark(slots: int, trials: int, seconds: float, folder: Path) -> dict[str, Any]:
    settings = {"search.trials": trials, "train.epochs": EVALUATIONS}
    run, me, samples = FakeRun(folder / "run", DEV_SIZE, settings).run, psutil.Process(), []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            samples.append((time.time(), sum(me.cpu_times()[:2]), me.memory_info().rss))

    threading.Thread(target=watch, daemon=True).start()
    with output_to(folder / "log"), ray_cluster("local", Resources(gpus_per_worker=0)):
        search(run, slots, seconds, folder / "log")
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
