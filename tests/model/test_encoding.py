import numpy as np
import pytest
import torch

from raysearch.model import encoding
from raysearch.model.backbones import backbone_for
from raysearch.model.encoding import FrozenEncoder
from raysearch.model.torch_private import frozen_product
from tests.support.sessions import spec_with


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["composed", "classifier", "qwen2-audio", "voxtral", "qwen2.5-omni", "wav2vec2"])
def test_a_clips_features_are_the_same_to_the_bit_in_any_batch_and_on_any_threads(models, name, dtype, monkeypatch):
    monkeypatch.setattr(encoding, "_PRODUCTS", 18 if name == "voxtral" else 1)  # a few clips in each batch
    backbone = backbone_for(spec_with(models[name] | {"model.dtype": dtype}).model)
    random, encoder = np.random.default_rng(0), FrozenEncoder(backbone, torch.device("cpu"))
    clips = [random.normal(0, 0.1, size).astype(np.float32) for size in random.integers(3000, 30000, 7)]
    alone, sizes, encode = [next(encoder([clip])) for clip in clips], [], encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda batch: sizes.append(len(batch)) or encode(batch))
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    together = list(encoder(clips[::-1]))[::-1]
    assert torch.get_num_threads() == 2
    torch.set_num_threads(threads)
    assert all(np.array_equal(*pair) for pair in zip(alone, together, strict=True))
    assert (max(sizes) > 1) == (name not in ("qwen2.5-omni", "wav2vec2"))
    if dtype == "float32":
        with torch.no_grad():
            plain = backbone.encode(backbone.load_encoder().eval(), clips[:1])[0]
        np.testing.assert_allclose(alone[0], plain, atol=1e-4)


def test_clips_of_new_lengths_bring_gelu_no_new_shapes_for_which_onednn_would_keep_kernels(models, monkeypatch):
    shapes, gelu = set(), torch.nn.functional.gelu

    def watched(states, **options):
        shapes.update([states.shape] * states.is_contiguous())  # torch gives oneDNN no others
        return gelu(states, **options)

    monkeypatch.setattr(torch.nn.functional, "gelu", watched)
    encoder = FrozenEncoder(backbone_for(spec_with(models["composed"]).model), torch.device("cpu"))
    for size in (8000, 16000, 24000):
        encoder.encode([np.ones(size, dtype=np.float32)])
    assert len(shapes) == 1


def test_torchs_private_product_is_still_a_linear_map():
    weight, bias, rows = torch.randn(5, 8), torch.randn(5), torch.randn(4, 8)
    torch.testing.assert_close(frozen_product(weight, bias, 4)(rows), rows @ weight.T + bias)
