import json
import os
import shutil
import subprocess
import sys

import pytest
import transformers

import raysearch
from raysearch import workflows
from tests.support import without_raysearch
from tests.support.probe_runs import only_probes

CLASSIFIER, ALL_TRAINED = (
    {"model__backbone": "classifier"},
    {"model__train_encoder": True, "model__train_projector": True},
)
FROM_HEAD = {"model__linear_head": "start", "model__encoder_layers": "all"}
CASES = {
    "composed": ("composed", {}),
    "composed, mixed and trained Whisper": ("composed", {"model__encoder_layers": "all"} | ALL_TRAINED),
    "composed, HuBERT's first layer": ("hubert", {"model__encoder_layers": 1}),
    "classifier": ("classifier", {}),
    "classifier, mixed and trained Whisper": ("classifier", {"model__encoder_layers": [0, 2]} | ALL_TRAINED),
    "classifier, mixed large wav2vec2": ("wav2vec2, large", {"model__encoder_layers": "all"} | CLASSIFIER),
    "classifier, wav2vec2's first layer": ("wav2vec2", {"model__encoder_layers": 1} | CLASSIFIER),
    "classifier, trained WavLM": ("wavlm", CLASSIFIER | ALL_TRAINED),
    "composed, from the head": ("composed", FROM_HEAD),
    "composed, from the head, trained HuBERT": ("hubert", FROM_HEAD | ALL_TRAINED),
    "classifier, from the head": ("classifier", FROM_HEAD),
    "classifier, from the head, wav2vec2": ("wav2vec2", FROM_HEAD | CLASSIFIER),
    "the head alone": ("composed", FROM_HEAD),
    "the head alone, of a classifier": ("classifier", FROM_HEAD),
    "the head alone, on wav2vec2": ("wav2vec2", {}),
    "qwen2-audio": ("qwen2-audio", ALL_TRAINED),
    "qwen2.5-omni": ("qwen2.5-omni", ALL_TRAINED),
    "voxtral": ("voxtral", {}),
    "4 bits": ("wide", {"model__load_in_4bit": True}),
    "composed, published in 16 bits": ("wav2vec2", {}),
    "classifier, published in 16 bits": ("wav2vec2", CLASSIFIER),
    "qwen2-audio, published in 16 bits": ("qwen2-audio", {}),
    "composed, trained in bfloat16": ("composed", {"model__encoder_layers": "all", "model__dtype": "bfloat16"}),
    "classifier, trained in bfloat16": ("wav2vec2", CLASSIFIER | {"model__dtype": "bfloat16"}),
}


def published_in_16_bits(settings, folder):
    """As SmolLM2 and Qwen are, whose configurations say so."""
    for key in settings.keys() & {"model.encoder", "model.lm", "model.name"}:
        copied = shutil.copytree(settings[key], folder / key)
        kind = getattr(transformers, transformers.AutoConfig.from_pretrained(copied).architectures[0])
        kind.from_pretrained(settings[key], dtype="bfloat16").save_pretrained(copied)
        settings = settings | {key: str(copied)}
    return settings


@pytest.fixture(scope="module")
def exports(tiny, spec_path, manifest, tmp_path_factory):
    """For each case, the probabilities that raysearch gives, and those that transformers alone does."""
    folder, clips = tmp_path_factory.mktemp("exports"), [str(manifest.parent / f"test/{n}.wav") for n in range(4)]
    for name, (backbone, settings) in CASES.items():
        overrides = tiny(backbone, train__epochs=1, **settings)
        overrides = published_in_16_bits(overrides, folder / f"{name} base") if "published" in name else overrides
        if "alone" in name:
            workflows.export(
                only_probes(overrides, folder / f"{name} run")[0].location, folder / name, checkpoint="head"
            )
            continue
        workflows.train(spec_path, folder / f"{name} run", overrides)
        workflows.export(folder / f"{name} run", folder / name, checkpoint="t000-e01", merge="classifier" not in name)
    command = [sys.executable, "-P", without_raysearch.__file__, json.dumps(clips), *CASES]
    environment = os.environ | {"HF_MODULES_CACHE": str(folder / "modules")}
    plain = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
    return {name: (raysearch.load(folder / name).predict(clips), plain[name]) for name in CASES}


@pytest.mark.thorough
@pytest.mark.parametrize("name", CASES)
def test_transformers_alone_gives_the_probabilities_of_predict(exports, name):
    ours, plain = exports[name]
    rounding = 0.02 if "bfloat16" in name else 1e-4
    assert plain == [pytest.approx(row["probabilities"], abs=rounding) for row in ours]
    assert plain[0] != pytest.approx(plain[1], abs=1e-4)
