"""The paper's ablation, for probes: ERM against fixed and adaptive MinMaxGAP, with p = 1 and 2.

python -m benchmarks.penalties RUN...

Each run is a search of `recommended-cpu`. Its probes are fitted again under each penalty, with no correction for skew.
The figures are out of fold, and are means over the runs.
"""

import argparse
import contextlib
import json
from typing import Any

import numpy as np
import pyarrow as pa

from raysearch.config.probe_plan import PLAIN
from raysearch.corpus.answers import predicted_labels
from raysearch.corpus.utterances import cross_validated
from raysearch.probes.runner import ProbeRunner
from raysearch.progress import ignore
from raysearch.results.split_metrics import SplitMetrics
from raysearch.runs.folder import RunFolder
from raysearch.training.probe_inputs import inputs_of_probes

PENALTIES: dict[str, dict[str, Any]] = {"ERM": {}}
for power in (2, 1):
    PENALTIES[f"adaptive, p = {power}"] = {"objective.mode": "adaptive", "objective.power": power}
    for lambda_ in (1, 5, 10):
        PENALTIES[f"lambda {lambda_}, p = {power}"] = {"objective.lambda": lambda_, "objective.power": power}


def measure(location: str) -> dict[str, tuple[float, float]]:
    """Return the score and the gap under each penalty."""
    run = RunFolder.open(location)
    specs = [run.probe_spec.with_settings(PLAIN | settings) for settings in PENALTIES.values()]
    with contextlib.closing(ProbeRunner(run, inputs_of_probes(run, ignore), True, ignore)) as runner:
        probes = runner.validator(run.probe_spec).fit(specs)
    answers = {
        name: pa.table({"prediction": predicted_labels(run.info.labels, probe.scores)})
        for name, probe in zip(PENALTIES, probes, strict=True)
    }
    folds = SplitMetrics(cross_validated(run.utterances), run.probe_spec, answers.__getitem__)
    return {name: (folds.figures(name).score, folds.figures(name).gap) for name in PENALTIES}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    runs = [measure(run) for run in parser.parse_args().runs]
    print(json.dumps({name: np.mean([run[name] for run in runs], axis=0).round(1).tolist() for name in PENALTIES}))


if __name__ == "__main__":
    main()
