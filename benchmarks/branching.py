"""What branching saves, and whether its models are as good on speakers that the search never saw.

    python -m benchmarks.branching MANIFEST [--settings 20] [--dev-only] [--json]

The same random settings of `recommended` are trained twice: as branches of one trunk, and whole, with the same
corrections for skew. The model is the stand-in of `benchmarks.curves`, and not a published speech-LLM. Each of 40 seeds
draws anew which speakers pick the front, and its hypervolume on the others is the score. Epochs are counted from the
records. Those of ERM and the paper's settings, which both searches train whole, are left out.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.curves import record
from benchmarks.replayed import PAPER, Draw, Recording

SEEDS = 40


def _scores(recording: Recording) -> np.ndarray:
    draws = (Draw.of(recording, seed) for seed in range(SEEDS))
    return np.array([draw.score(draw.front([row for rows in draw.rows for row in rows]).members) for draw in draws])


def _error(values: np.ndarray) -> float:
    return float(values.std(ddof=1) / len(values) ** 0.5)


def compare(branched: Recording, whole: Recording) -> dict[str, Any]:
    """`branched_epochs_share` is None unless the branches reach the whole trials' score within its standard error."""
    ours, theirs = _scores(branched), _scores(whole)
    trained = [sum(not c.shared_from for curve in r.checkpoints[PAPER + 1 :] for c in curve) for r in (branched, whole)]
    whole_epochs = sum(map(len, whole.checkpoints[PAPER + 1 :]))
    is_reached = bool(ours.mean() >= theirs.mean() - _error(theirs))
    return {
        "branched_epochs_share": trained[0] / whole_epochs if is_reached else None,
        "branched_epochs": trained[0],
        "whole_epochs": whole_epochs,
        "whole_epochs_after_sharing": trained[1],
        "branched_held_out": float(ours.mean()),
        "whole_held_out": float(theirs.mean()),
        "whole_standard_error": _error(theirs),
        "difference_standard_error": _error(ours - theirs),
    }


def branching(manifest: str, settings: int = 20, dev_only: bool = False, keep: Path | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [(keep or Path(scratch)).resolve() / name for name in ("branched", "whole")]
        for folder, overrides in zip(folders, ([], ["objective.branch_at=null"]), strict=True):
            record("recommended", manifest, folder, settings, dev_only, overrides)
        return compare(*(Recording(folder, dev_only) for folder in folders))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest")
    parser.add_argument("--settings", type=int, default=20)
    parser.add_argument("--dev-only", action="store_true", help="hold out half of the dev speakers, and not test")
    parser.add_argument("--keep", type=Path, help="a folder for the curves, from which an interrupted run goes on")
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    found = branching(given.manifest, given.settings, given.dev_only, given.keep)
    print(json.dumps(found, indent=1) if given.json else "\n".join(f"{key:28}{value}" for key, value in found.items()))


if __name__ == "__main__":
    main()
