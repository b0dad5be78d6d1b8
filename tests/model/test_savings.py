"""What a step leaves out changes no result."""

import pytest
import torch

from raysearch.model.peft_private import dropped_places
from tests.support.sessions import lively_state, prepared_session, spec_with


@pytest.mark.parametrize("name", ["composed", "qwen2-audio", "voxtral"])
def test_a_packed_batch_has_the_gradient_of_a_padded_one_from_fewer_tokens(tiny, name):
    spec = spec_with(tiny(name, model__modality="multimodal", model__lora__dropout=0))
    session = prepared_session(spec)
    session.engine.load(lively_state(session, spec))
    network, examples, tokens, gradients = session.engine.network.train(), session.train.examples, [], []
    network.parts.decoder.layers[0].mlp.register_forward_hook(lambda _, x, y: tokens.append(y[..., 0].numel()))
    for packs in (True, False):
        network.release_decoder()
        network._decoder.packs = packs
        gradients.append(torch.autograd.grad(network(examples.batch(range(8))).sum(), network.trainable().values()))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    lengths, beginning = examples.lengths[:8], len(examples.batch([0]).prompts[0].before)
    assert tokens == [lengths.sum() - 7 * beginning, 8 * lengths.max()]


def test_under_dropout_each_utterance_has_its_own_beginning(tiny):
    session = prepared_session(spec_with(tiny("qwen2-audio")))
    network, batch = session.engine.network, session.train.examples.batch([0, 1])
    assert network.train()._shared_tokens(batch) == 0 < network.eval()._shared_tokens(batch)


@pytest.mark.parametrize("rate", [0.05, 0.6])
def test_dropout_drops_each_place_independently_at_its_rate(rate):
    torch.manual_seed(0)
    masks = torch.stack([torch.zeros(12).index_fill(0, dropped_places(12, rate), 1) for _ in range(8000)])
    assert (masks.mean(dim=0) - rate).abs().max() < 4 * (rate * (1 - rate) / 8000) ** 0.5
    assert (torch.corrcoef(masks.T) - torch.eye(12)).abs().max() < 0.05


def test_dropout_keeps_the_adapters_mean(tiny):
    spec = spec_with(tiny(model__lora__dropout=0.5))
    session = prepared_session(spec)
    session.engine.load(lively_state(session, spec))
    layer, x = session.engine.network.parts.decoder.layers[0].mlp.up_proj, torch.ones(20000, 28)
    with torch.no_grad():
        noisy, exact = (layer.train(mode)(x) - layer.base_layer(x) for mode in (True, False))
    assert noisy.std(dim=0).min() > 0.01
    assert (noisy.mean(dim=0) - exact[0]).norm() < 0.05 * exact[0].norm()
