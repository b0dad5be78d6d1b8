"""What a step leaves out changes no result."""

import pytest
import torch
import torch.nn.attention.varlen
import transformers
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode

from raysearch.model.backbone import Prompt
from raysearch.model.backbones import backbone_for
from raysearch.model.decoding import AnswerDecoder
from raysearch.model.examples import Batch
from raysearch.model.network import Network
from raysearch.model.peft_private import dropout_indices
from raysearch.training.engine import device_for
from tests.support.sessions import lively_state, prepared_session, spec_with


def flash_attention_on_a_cpu(query, key, value, cu_seq_q, cu_seq_k, max_q, max_k, is_causal, scale, *options):
    """What the kernel under `varlen_attn` is documented to compute. It has none for a CPU."""
    assert cu_seq_q.dtype == torch.int32 and cu_seq_q.equal(cu_seq_k) and max_q == max_k == cu_seq_q.diff().max()
    prompts = zip(*(part.split(cu_seq_q.diff().tolist()) for part in (query, key, value)), strict=True)
    attended = [
        torch.nn.functional.scaled_dot_product_attention(
            *(part.transpose(0, 1) for part in prompt), is_causal=is_causal, scale=scale, enable_gqa=True
        ).transpose(0, 1)
        for prompt in prompts
    ]
    return torch.cat(attended), None, None


@pytest.mark.parametrize("name", ["composed", "qwen2-audio", "voxtral"])
def test_a_packed_batch_has_the_gradient_of_a_padded_one_from_fewer_tokens(tiny, name, monkeypatch):
    monkeypatch.setattr(torch.ops.torch_attn, "_varlen_attn", flash_attention_on_a_cpu)
    spec = spec_with(tiny(name, model__modality="multimodal", model__lora__dropout=0))
    session = prepared_session(spec)
    session.engine.load(lively_state(session, spec))
    network, examples, tokens, gradients = session.engine.network.train(), session.train.examples, [], []
    network.parts.decoder.layers[0].mlp.register_forward_hook(lambda _, x, y: tokens.append(y[..., 0].numel()))
    for packs, one_call in ((True, False), (True, True), (False, False)):
        network.release_decoder()
        network._decoder.packs = packs
        monkeypatch.setattr(AnswerDecoder, "one_call", one_call)
        gradients.append(torch.autograd.grad(network(examples.batch(range(8))).sum(), network.trainable().values()))
    torch.testing.assert_close(gradients[:2], [gradients[2]] * 2, atol=1e-4, rtol=1e-3)
    lengths, beginning = examples.lengths[:8], len(examples.batch([0]).prompts[0].before)
    assert tokens == [lengths.sum() - 7 * beginning, lengths.sum(), 8 * lengths.max()]


def test_after_its_attention_the_last_layer_computes_the_answers_alone(tiny):
    session = prepared_session(spec_with(tiny("qwen2-audio")))
    decoder, rows = session.engine.network.parts.decoder, []
    for part in (decoder.layers[-1].post_attention_layernorm, decoder.layers[-1].mlp, decoder.norm):
        part.register_forward_hook(lambda _, x, y: rows.append(y[..., 0].numel()))
    session.engine.network(session.train.examples.batch(range(5)))
    assert rows == [5, 5, 5]


def test_under_dropout_each_utterance_has_its_own_beginning(tiny):
    session = prepared_session(spec_with(tiny("qwen2-audio")))
    network, batch = session.engine.network, session.train.examples.batch([0, 1])
    assert network.train()._shared_tokens(batch) == 0 < network.eval()._shared_tokens(batch)


@pytest.mark.parametrize("rate", [0.05, 0.6])
def test_dropout_drops_each_place_independently_at_its_rate(rate):
    torch.manual_seed(0)
    masks = torch.stack([torch.zeros(12).index_fill(0, dropout_indices(12, rate), 1) for _ in range(8000)])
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


def test_lora_trains_in_the_models_precision_and_predicts_in_its_own(tiny):
    spec = spec_with(tiny(model__dtype="bfloat16", model__lora__dropout=0))
    session = prepared_session(spec)
    session.engine.load(lively_state(session, spec))
    layer, x = session.engine.network.parts.decoder.layers[0].mlp.up_proj, torch.randn(2, 9, 28).bfloat16()
    products, gradients = {True: set(), False: set()}, []

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function.overloadpacket in (torch.ops.aten.mm, torch.ops.aten.addmm):
                products[layer.training].add(arguments[0].dtype)
            return function(*arguments, **options or {})

    for is_training in (True, False):
        with Products():
            loss = layer.train(is_training)(x).float().square().sum()
            gradients.append(
                torch.autograd.grad(loss, [weight for weight in layer.parameters() if weight.requires_grad])
            )
    assert products == {True: {torch.bfloat16}, False: {torch.bfloat16, torch.float32}}
    for rounded, exact in zip(*gradients, strict=True):
        assert rounded.dtype == torch.float32 and (rounded - exact).norm() < 0.02 * exact.norm()


def test_a_gpu_is_kept_from_cudnns_attention(tiny, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert device_for(spec_with(tiny(resources__gpus_per_worker=1))).type == "cuda"
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def operations(run):
    class Count(TorchDispatchMode):
        total = 0

        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            self.total += 1
            return function(*arguments, **options or {})

    with Count() as count:
        run().sum().backward()
    return count.total


def test_off_the_cpu_a_step_has_about_as_many_operations_as_plain_peft_whatever_the_batch(tiny):
    backbone = backbone_for(spec_with(tiny("qwen2-audio")).model)
    backbone.config.text_config.update({"num_hidden_layers": 8, "layer_types": ["full_attention"] * 8})
    with torch.device("meta"):
        network, root = Network(backbone, weights=False).train(), backbone.load(False, weights=False).root
        get_peft_model(root, LoraConfig(r=5, lora_dropout=0.05, target_modules=backbone.lora_targets)).train()

    def ours(size):
        network.zero_grad()
        features = [torch.zeros(3 + row, 16) for row in range(size)]
        return operations(lambda: network(Batch([Prompt([1, 2], [3])] * size, features, [], [4, 5], True)))

    embedded = torch.zeros(8, 13, 28, device="meta")
    plain = operations(lambda: root.lm_head(root.model.language_model(inputs_embeds=embedded)[0]).log_softmax(-1))
    assert ours(4) == ours(32) <= 1.2 * plain


@pytest.mark.parametrize("loss", ["labels", "vocabulary"])
def test_labels_whose_logits_would_tie_in_bfloat16_are_told_apart(tiny, loss):
    session = prepared_session(spec_with(tiny(model__dtype="bfloat16", model__answer_loss=loss)))
    network, batch = session.engine.network.eval(), session.dev.examples.batch(range(32))
    head, (first, second, *_) = network.parts.head.weight.data, batch.answer_ids
    head[second] = head[first]
    head[first, 0], head[second, 0] = 0, 1e-4
    scores = network(batch)
    assert (scores[:, 0] != scores[:, 1]).float().mean() > 0.9


@pytest.mark.parametrize("name", ["composed", "qwen2-audio"])
def test_transformers_is_never_left_to_fetch_kernels_from_the_hub(tiny, name, monkeypatch):
    """On a GPU it would, at each change between training and evaluating. They would replace the fused norms too."""
    monkeypatch.setattr(transformers.modeling_utils, "kernelize", lambda *_, **__: pytest.fail("it asked for kernels"))
    session = prepared_session(spec_with(tiny(name)))
    network = session.engine.network.train().eval()
    with torch.profiler.profile() as profile:
        network(session.train.examples.batch([0]))
    norms = [event for event in profile.events() if event.name == "aten::rms_norm"]
    assert len(norms) == 2 * len(network.parts.decoder.layers)
