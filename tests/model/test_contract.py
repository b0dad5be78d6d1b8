import pytest

from raysearch.testing import BackboneContract

CASES = {
    **{name: (name, {}) for name in ("composed", "qwen2-audio", "qwen2.5-omni", "voxtral", "classifier")},
    "composed, a mix of wav2vec2": ("wav2vec2", {"encoder_layers": "all"}),
    "classifier, WavLM": ("wavlm", {"backbone": "classifier"}),
    "the user's own": ("composed", {"backbone": "tests.model.own_backbone:Peaks"}),
}


class TestBackbone(BackboneContract):
    @pytest.fixture(params=CASES)
    def model(self, models, request):
        name, changes = CASES[request.param]
        return {key.removeprefix("model."): value for key, value in models[name].items()} | changes
