"""How fast probes are fitted, beside scikit-learn, and how that grows with the corpus.

    python -m benchmarks.probes race RUN     the run's own settings and folds, on its reduced features
    python -m benchmarks.probes scale        time and memory at ten times the clips, on made features

In the race each side has one core, and the very same float32 inputs. scikit-learn has no logit offsets and no penalty,
so it fits only each setting's decay and reweighing, which is less work. It starts each fit from the one before, and it
stops at the fewest iterations at which it is as close to the exact minimum's answers as raysearch is. It is also timed
with its defaults, each fit from zero, as most people would run it.
"""

import argparse
import contextlib
import functools
import json
import time
import tracemalloc
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from raysearch.config.loading import load_spec
from raysearch.config.spec import Spec
from raysearch.corpus.folds import cross_validation_folds
from raysearch.corpus.utterances import Utterance, cross_validated
from raysearch.features.cache import FeatureCache
from raysearch.model.sources.staging import stage
from raysearch.probes.cross_validation import MAX_TOGETHER, CrossValidator
from raysearch.probes.features import Selection
from raysearch.probes.optimiser import STEPS, ProbeOptimiser
from raysearch.runs.folder import RunFolder

ITERATIONS = (5, 10, 15, 20, 30, 50, 100)


def our_answers(fold: Any, specs: list[Spec]) -> list[np.ndarray]:
    answers = []
    for first in range(0, len(specs), MAX_TOGETHER):
        together = specs[first : first + MAX_TOGETHER]
        objectives = [spec.new_objective() for spec in together]
        decays = [spec.model.probe.decay for spec in together]
        optimiser = ProbeOptimiser(fold.training, fold.training_inputs, objectives, decays)
        for _ in range(STEPS):
            optimiser.step()
        answers += list((optimiser.weights @ fold.held_out_inputs.T).argmax(axis=1))
    return answers


def their_answers(
    fold: Any, specs: list[Spec], iterations: int, tolerance: float = 1e-4, is_warm: bool = True
) -> list[np.ndarray]:
    training = fold.training
    inputs = np.ascontiguousarray(fold.training_inputs[:, :-1])
    model = LogisticRegression(max_iter=iterations, tol=tolerance, warm_start=is_warm)
    answers = []
    for spec in specs:
        label_weights = spec.new_objective().settings.label_weights(training.counts.transpose(0, 2, 1))
        run_weights = label_weights[training.run_language, training.run_group, training.run_label]
        model.C = 1 / (2 * spec.model.probe.decay * len(training.reduced.columns))
        model.fit(inputs, training.targets, np.repeat(run_weights, training.run_sizes) * training.shares)
        answers.append(model.predict(fold.held_out_inputs[:, :-1]))
    return answers


def with_penalty_at_its_end(run: RunFolder, number: int) -> Spec:
    """An adaptive probe costs what a fixed one does at its last lambda. The race leaves out scoring between steps."""
    record = run.probes.record(number)
    spec = run.spec_of(record.trial)
    if spec.objective.mode != "adaptive":
        return spec
    return spec.with_settings({"objective.mode": "fixed", "objective.lambda": record.checkpoint.lambda_})


def race(location: str) -> dict[str, Any]:
    warnings.filterwarnings("ignore", message="lbfgs failed")
    run = RunFolder.open(location)
    cache = FeatureCache(stage(run.probe_spec.model, run.info.labels))
    by_selection = defaultdict(list)
    for probe in run.probes.checkpoints():
        spec = with_penalty_at_its_end(run, probe.trial)
        by_selection[Selection.of(spec.model, cache)].append(spec)
    folds = cross_validation_folds(run.utterances, run.info.spec.data)
    validator = CrossValidator(cross_validated(run.utterances), folds, run.info.labels, run.info.spec, cache)
    work = []
    with contextlib.closing(validator):
        for selection, specs in by_selection.items():
            validator.fit(specs[:1])  # which reduces the features, off the clock for both
            specs.sort(key=lambda spec: (spec.objective.reweigh, -spec.model.probe.decay))
            work += [(validator.fold(selection, number), specs) for number in validator.fold_numbers]

    with threadpool_limits(1):
        plain = [(fold, [spec for spec in specs if not spec.new_objective().in_force()]) for fold, specs in work]
        exact = [their_answers(fold, specs, 1000, 1e-6) for fold, specs in plain]

        def agreement(answers: list[list[np.ndarray]]) -> float:
            pairs = zip(answers, exact, strict=True)
            return 100 * float(np.mean([np.mean(np.equal(found, expected)) for found, expected in pairs if found]))

        ours = agreement([our_answers(*part) for part in plain])
        for iterations in ITERATIONS:
            theirs = agreement([their_answers(*part, iterations) for part in plain])
            if theirs >= ours:
                break
        stopped_early = functools.partial(their_answers, iterations=iterations)
        by_default = functools.partial(their_answers, iterations=100, is_warm=False)
        seconds = {"raysearch": 0.0, "scikit-learn": 0.0, "scikit-learn by default": 0.0}
        for part in work:  # in turns, since a machine's speed drifts
            for name, answer in zip(seconds, (our_answers, stopped_early, by_default), strict=True):
                started = time.process_time()
                answer(*part)
                seconds[name] += time.process_time() - started
    fits = sum(len(specs) for _, specs in work)
    return {
        "fits": fits,
        "milliseconds a fit": {name: round(1000 * total / fits, 1) for name, total in seconds.items()},
        "ratio": {name: round(total / seconds["raysearch"], 1) for name, total in seconds.items()},
        "scikit-learn's iterations": iterations,
        "per cent of ERM's answers that are the exact minimum's": {"raysearch": ours, "scikit-learn": theirs},
    }


class MadeFeatures:
    """In place of the cache, with whisper-base's shape. A clip's features are made when they are read."""

    has_spread = True
    layers = 7

    def __init__(self) -> None:
        self._rows = np.random.default_rng(0).standard_normal((1000, 2, 7 * 512), dtype=np.float32)

    def get(self, clip: Utterance) -> np.ndarray:
        number = int(clip.digest)
        return self._rows[number % 997] + self._rows[number % 991] + 0.1 * self._rows[-1 - number % 6]


def scale() -> dict[str, Any]:
    spec = load_spec({"model": {"backbone": "probe"}, "objective": {"mode": "fixed"}})
    specs = [spec.with_settings({"objective.lambda": step / 32}) for step in range(32)]
    labels, cache, found = list("abcdef"), MadeFeatures(), {}
    for size in (3000, 30_000):
        clips = [
            Utterance(str(n), "", labels[n % 6], "fm"[n // 6 % 2], speaker=str(n // 6 % 60), digest=str(n), seconds=1)
            for n in range(size)
        ]
        tracemalloc.start()
        started = time.perf_counter()
        folds = np.arange(size) // 6 % 60 // 20 + 1
        with contextlib.closing(CrossValidator(clips, folds, labels, spec, cache)) as validator:
            validator.fit(specs, refit=True)
        seconds = time.perf_counter() - started
        found[size] = {"seconds": round(seconds, 1), "peak MB": tracemalloc.get_traced_memory()[1] // 2**20}
        tracemalloc.stop()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["race", "scale"])
    parser.add_argument("run", nargs="?")
    given = parser.parse_args()
    print(json.dumps(race(given.run) if given.what == "race" else scale(), indent=1))


if __name__ == "__main__":
    main()
