"""What each way of searching finds for its epochs, judged on speakers that it never saw.

    python -m benchmarks.sampler CURVES [--seeds 30] [--trials 24] [--json]

CURVES is a folder from `benchmarks.curves`. Each seed draws anew which half of the dev speakers a search sees. A
method's score is the hypervolume, on the other half, of the front that it has picked. A setting that it asks for is
replaced by the nearest recorded one that it has not had yet. Every method begins with ERM and the paper's settings, is
told how they did, and has the epochs that the first `trials` curves took. None pays twice for a shared stretch. MOASHA
and qLogNEHVI need `pip install '.[bench]'`.
"""

import argparse
import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.replayed import Draw, Recording
from benchmarks.sampler_methods import METHODS, NEITHER, RIVALS, Spent

recording_in = functools.cache(Recording)


def scores(draw: Draw, spent: Spent, budget: int) -> np.ndarray:
    """[0 to `budget` epochs, 2]: the score, and the size of the front."""
    found, rows, trained = np.zeros((budget + 1, 2)), [], set()
    for row in spent:
        if row.stretch in trained:
            continue
        trained.add(row.stretch)
        if (epochs := len(rows) + 1) > budget:
            break
        rows.append(row)
        picked = draw.front(rows).members
        found[epochs:] = draw.score(picked), len(picked)
    return found


def one_seed(folder: Path, names: list[str], trials: int, seed: int) -> list[np.ndarray]:
    recording = recording_in(folder)
    draw, budget = Draw.of(recording, seed), len({c.stretch for curve in recording.checkpoints[:trials] for c in curve})
    with contextlib.redirect_stdout(sys.stderr):
        return [scores(draw, METHODS[name](draw, seed, trials), budget) for name in names]


def benchmark(folder: Path, seeds: int, trials: int, names: list[str]) -> dict[str, Any]:
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        every = np.array(list(pool.map(functools.partial(one_seed, folder, names, trials), range(seeds))))
    found, budget = dict(zip(names, every[..., 0].transpose(1, 0, 2), strict=True)), every.shape[2] - 1
    marks = {"a third": budget // 3, "a half": budget // 2, "the whole": budget}

    def error(values: np.ndarray) -> float:
        return float(values.std(ddof=1) / seeds**0.5)

    def epochs_to_match(name: str, rival: str) -> int | None:
        reached = np.flatnonzero(found[name].mean(axis=0) >= found[rival][:, -1].mean())
        return int(reached[0]) if len(reached) else None

    def figures(name: str) -> dict[str, Any]:
        scores, leads = found[name], found[name] - found["raysearch"]  # in pairs, on the same speakers
        gains = scores - found[NEITHER]
        return {
            "epochs_to_tpes_final": epochs_to_match(name, "tpe"),
            "at_a_third": scores[:, marks["a third"]].mean(),
            "at_half": scores[:, marks["a half"]].mean(),
            "standard_error_at_half": error(scores[:, marks["a half"]]),
            "final": scores[:, -1].mean(),
            "final_front_size": every[:, names.index(name), -1, 1].mean(),
            "lead": {mark: [leads[:, at].mean(), error(leads[:, at])] for mark, at in marks.items()},
            "gain": {mark: [gains[:, at].mean(), error(gains[:, at])] for mark, at in marks.items()},
            "by_epoch": scores.mean(axis=0).round(1).tolist(),
        }

    methods, matched = {name: figures(name) for name in names}, epochs_to_match("raysearch", "random")
    leads = [(name, *lead) for name in names if name in RIVALS for lead in methods[name]["lead"].items()]
    return {
        "epochs": budget,
        "epochs_without_sharing": sum(map(len, recording_in(folder).checkpoints[:trials])),
        "seeds": seeds,
        "epochs_share_to_match_random": matched and matched / budget,
        "rivals_ahead": [f"{name} at {mark}" for name, mark, (lead, spread) in leads if lead > 2 * spread],
        "methods": methods,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("curves", type=Path)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--without", action="append", default=[], choices=list(METHODS)[3:-1], metavar="METHOD")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    names = list(itertools.filterfalse(arguments.without.__contains__, METHODS))
    found = benchmark(arguments.curves, arguments.seeds, arguments.trials, names)
    if arguments.json:
        print(json.dumps(found, indent=1))
        return
    print(f"{found['epochs']} epochs, which would be {found['epochs_without_sharing']} without sharing.")
    print("The held-out score at a third, a half and all of them, with the gain over random draws that never stop:")
    for name, method in found["methods"].items():
        pairs = zip((method["at_a_third"], method["at_half"], method["final"]), method["gain"].values(), strict=True)
        print(f"{name:40}", *(f"{score:6.0f} ({lead:+4.0f} ± {error:2.0f})" for score, (lead, error) in pairs))
    print(f"Share of its epochs in which raysearch matches random search: {found['epochs_share_to_match_random']}")
    print(f"Ahead by two standard errors: {', '.join(found['rivals_ahead']) or 'none'}")


if __name__ == "__main__":
    main()
