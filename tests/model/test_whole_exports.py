import json
import os
import subprocess
import sys

import pytest

import raysearch
from raysearch import workflows
from tests.support import without_raysearch

CLASSIFIER, ALL_TRAINED = (
    {"model__backbone": "classifier"},
    {"model__train_encoder": True, "model__train_projector": True},
)
CASES = {
    "composed": ("composed", {}),
    "composed, mixed and trained Whisper": ("composed", {"model__encoder_layers": "all"} | ALL_TRAINED),
    "composed, HuBERT's first layer": ("hubert", {"model__encoder_layers": 1}),
    "classifier": ("classifier", {}),
    "classifier, mixed and trained Whisper": ("classifier", {"model__encoder_layers": [0, 2]} | ALL_TRAINED),
    "classifier, mixed large wav2vec2": ("wav2vec2, large", {"model__encoder_layers": "all"} | CLASSIFIER),
    "classifier, wav2vec2's first layer": ("wav2vec2", {"model__encoder_layers": 1} | CLASSIFIER),
    "classifier, trained WavLM": ("wavlm", CLASSIFIER | ALL_TRAINED),
    "qwen2-audio": ("qwen2-audio", ALL_TRAINED),
    "qwen2.5-omni": ("qwen2.5-omni", ALL_TRAINED),
    "voxtral": ("voxtral", {}),
    "4 bits": ("wide", {"model__load_in_4bit": True}),
}


@pytest.fixture(scope="module")
def exports(tiny, spec_path, manifest, tmp_path_factory):
    """For each case, the probabilities that raysearch gives, and those that transformers alone does."""
    folder, clips = tmp_path_factory.mktemp("exports"), [str(manifest.parent / f"test/{n}.wav") for n in range(4)]
    for name, (backbone, settings) in CASES.items():
        workflows.train(spec_path, folder / f"{name} run", tiny(backbone, train__epochs=1, **settings))
        workflows.export(folder / f"{name} run", folder / name, checkpoint="t000-e01", merge="classifier" not in name)
    command = [sys.executable, "-P", without_raysearch.__file__, json.dumps(clips), *CASES]
    environment = os.environ | {"HF_MODULES_CACHE": str(folder / "modules")}
    plain = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
    return {name: (raysearch.load(folder / name).predict(clips), plain[name]) for name in CASES}


@pytest.mark.thorough
@pytest.mark.parametrize("name", CASES)
def test_transformers_alone_gives_the_probabilities_of_predict(exports, name):
    ours, plain = exports[name]
    assert plain == [pytest.approx(row["probabilities"], abs=1e-4) for row in ours]
    assert plain[0] != pytest.approx(plain[1], abs=1e-4)
