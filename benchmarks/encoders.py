"""Which layers of a large encoder a probe should hear, and what it gains over whisper-base on the same clips.

python -m benchmarks.encoders MANIFEST [--encoder openai/whisper-large-v3-turbo] [--train 540] [--test 360]

The large encoder is slow on a CPU, so it takes a sample of train and dev, and one of test. A logistic regression hears
the mean and the deviation of a set of layers. The layers and its decay are chosen by cross-validation over the first
sample's speakers, and the second sample is scored once. whisper-base is tuned in the same way.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from raysearch.config.loading import load_spec
from raysearch.corpus.check import check_corpus
from raysearch.corpus.manifest import read_manifest
from raysearch.corpus.utterances import Utterance
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import filled_cache
from raysearch.probes.features import pooled_features
from raysearch.results.split_metrics import SplitMetrics

BASE = "openai/whisper-base"
HEARD_LAYERS = 7  # as many as whisper-base has, with its input
INVERSE_DECAYS = (0.003, 0.01, 0.03, 0.1)


def features_by_layer(encoder: str, clips: list[Utterance]) -> np.ndarray:
    """Return the pooled features [clips, mean or deviation, layers, width]."""
    spec = load_spec("recommended-cpu", {"model.encoder": encoder})
    cache = filled_cache(backbone_for(spec.model), clips, torch.device("cpu"))
    return np.stack([pooled_features(cache, clip) for clip in clips]).reshape(len(clips), 2, cache.layers, -1)


def layer_sets(layers: int) -> list[range]:
    """Return sets of neighbouring layers, and sets of every second layer."""
    firsts = sorted({*range(0, layers, 3), layers - HEARD_LAYERS, layers + 1 - 2 * HEARD_LAYERS})
    sets = [range(first, first + step * HEARD_LAYERS, step) for step in (1, 2) for first in firsts if first >= 0]
    return [heard for heard in sets if heard[-1] < layers]


def rotated(features: np.ndarray, train: int) -> np.ndarray:
    """Standardise by the first `train` rows, and rotate into their span. A regression's answers stay the same."""
    features = features.reshape(len(features), -1)
    features = (features - features[:train].mean(axis=0)) / (features[:train].std(axis=0) + 1e-5)
    products = features @ features[:train].T
    values, vectors = np.linalg.eigh(products[:train].astype(np.float64))
    return products @ (vectors[:, 1:] / np.sqrt(values[1:]))  # centring has left one direction empty


def tuned_probe(encoder: str, clips: list[Utterance], train: int) -> tuple[dict[str, Any], np.ndarray]:
    """Return what was chosen on the first `train` clips, and the chosen probe's answers on the others."""
    features = features_by_layer(encoder, clips)
    labels = np.array([clip.label for clip in clips[:train]])
    speakers = [clip.speaker for clip in clips[:train]]
    scores = {}
    for layers in layer_sets(features.shape[2]):
        inputs = rotated(features[:train, :, layers], train)
        for inverse_decay in INVERSE_DECAYS:
            model = LogisticRegression(C=inverse_decay, max_iter=500)
            with threadpool_limits(1):  # on problems this small, threads only wait for each other
                answers = cross_val_predict(model, inputs, labels, groups=speakers, cv=GroupKFold(5))
            scores[layers, inverse_decay] = 100 * f1_score(labels, answers, average="weighted")
    layers, inverse_decay = max(scores, key=scores.__getitem__)
    inputs = rotated(features[:, :, layers], train)
    model = LogisticRegression(C=inverse_decay, max_iter=500).fit(inputs[:train], labels)
    by_layers = {str(list(heard)): max(scores[heard, value] for value in INVERSE_DECAYS) for heard, _ in scores}
    return {"layers": list(layers), "out_of_fold": by_layers}, model.predict(inputs[train:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--encoder", default="openai/whisper-large-v3-turbo")
    parser.add_argument("--train", type=int, default=540)
    parser.add_argument("--test", type=int, default=360)
    given = parser.parse_args()
    spec = load_spec("recommended-cpu", {"search.class_mix": "observed"})
    corpus = check_corpus(read_manifest(given.manifest), spec.data).utterances
    train = random.Random(0).sample([clip for clip in corpus if clip.split != "test"], given.train)
    test = random.Random(0).sample([clip for clip in corpus if clip.split == "test"], given.test)
    found: dict[str, Any] = {}
    answers = {}
    for encoder in (BASE, given.encoder):
        found[encoder], answers[encoder] = tuned_probe(encoder, train + test, len(train))

    metrics = SplitMetrics(test, spec, lambda encoder: pa.table({"prediction": answers[encoder]}))
    for encoder in answers:
        found[encoder]["test_wf1"] = metrics.figures(encoder).wf1
    gain = metrics.estimate(given.encoder).minus(metrics.estimate(BASE))["wf1"]
    print(json.dumps(found | {"gain": gain.as_json()}, indent=1))


if __name__ == "__main__":
    main()
