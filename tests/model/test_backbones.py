"""One contract for all backbones. Plain transformers is the oracle."""

import base64
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from peft import PeftModel

from raysearch.data import audio
from raysearch.data.clips import inspect_clips
from raysearch.data.utterances import Utterance
from raysearch.errors import UserError
from raysearch.model.adapter import adapter_files, adapter_weights
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import Examples, filled_cache
from raysearch.model.task import Task
from tests.support.corpus import tone, write_wav
from tests.support.sessions import lively_state, prepared_session, spec_with, utterances_of

every_backbone = pytest.mark.parametrize("name", ["composed", "qwen2-audio", "voxtral"])
pretrained_backbones = pytest.mark.parametrize("name", ["qwen2-audio", "voxtral"])


@pytest.fixture
def loaded(tiny):
    def load(name, **settings):
        spec = spec_with(
            tiny(name, model__answer_loss="vocabulary") | {k.replace("__", "."): v for k, v in settings.items()}
        )
        few = [u for u in utterances_of(spec) if int(Path(u.audio).stem) < 6]
        session = prepared_session(spec, utterances=few)
        session.engine.load(lively_state(session, spec))
        session.engine.network.eval()
        return session

    return load


def outputs(session, rows, examples=None):
    with torch.no_grad():
        return session.engine.network((examples or session.train.examples).batch(rows))


def examples_of(session, utterances):
    cache = filled_cache(session.backbone, utterances, torch.device("cpu"))
    return Examples(session.backbone, session.train.examples.task, utterances, cache)


def saved_adapter(session, folder):
    network = session.engine.network
    weights = {name: value.detach() for name, value in (network.trainable() | network.statistics()).items()}
    for name, content in adapter_files(session.backbone, weights).items():
        (folder / name).write_bytes(content)
    return weights


def plain_log_probabilities(session, folder, utterances):
    """As transformers' documentation has it: the processor on the audio, then the whole model's forward."""
    backbone, task = session.backbone, session.train.examples.task
    processor = transformers.AutoProcessor.from_pretrained(backbone.lm_name)
    model = PeftModel.from_pretrained(backbone.model_class.from_pretrained(backbone.lm_name), folder).eval()
    multimodal = backbone.settings.modality == "multimodal"
    texts = [f'Transcript: "{u.transcript}"\n{task.question}' if multimodal else task.question for u in utterances]
    if backbone.settings.backbone == "voxtral":
        parts = [{"type": "audio", "base64": base64.b64encode(Path(u.audio).read_bytes()).decode()} for u in utterances]
        turns = [
            [{"role": "user", "content": [a, {"type": "text", "text": t}]}] for a, t in zip(parts, texts, strict=True)
        ]
        inputs = processor.apply_chat_template(turns)
    else:
        turns = [[{"role": "user", "content": [{"type": "audio"}, {"type": "text", "text": text}]}] for text in texts]
        prompts = processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        processor.tokenizer.padding_side = "left"
        clips = [audio.decode(u.audio, 30) for u in utterances]
        inputs = processor(text=prompts, audio=clips, sampling_rate=16000, return_tensors="pt", padding=True)
    with torch.no_grad():
        return model(**inputs).logits[:, -1].log_softmax(dim=-1)[:, task.token_ids]


@pretrained_backbones
@pytest.mark.parametrize(
    "settings",
    [{}, {"model__modality": "multimodal"}, {"model__train_encoder": True, "model__train_projector": True}],
    ids=str,
)
def test_logits_equal_plain_transformers_and_peft_alone_and_in_a_mixed_batch(loaded, tmp_path, name, settings):
    session = loaded(name, **settings)
    for weight in session.engine.network.parts.projector.parameters():
        weight.data *= 1.1 if weight.requires_grad else 1  # so that a projector which PEFT did not load would show
    saved_adapter(session, tmp_path)
    utterances = session.train.examples.utterances[:4]
    assert len({utterance.seconds for utterance in utterances}) == 4
    ours = outputs(session, range(4))
    torch.testing.assert_close(ours, plain_log_probabilities(session, tmp_path, utterances), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        ours[1:2], plain_log_probabilities(session, tmp_path, utterances[1:2]), atol=1e-4, rtol=0
    )


@pretrained_backbones
def test_the_shortest_and_the_longest_clip_equal_plain_transformers(loaded, tmp_path, name):
    session = loaded(name)
    saved_adapter(session, tmp_path)
    paths = [write_wav(tmp_path / f"{seconds}.wav", tone(500, seconds)) for seconds in (0.1, 29.995, 30)]
    clips = inspect_clips([Utterance(str(path), str(path), "joy") for path in paths], spec_with({}).data)
    utterances = [clip.utterance for clip in clips]
    ours = outputs(session, range(3), examples_of(session, utterances))
    torch.testing.assert_close(ours, plain_log_probabilities(session, tmp_path, utterances), atol=1e-4, rtol=0)


def test_a_composed_adapter_loads_onto_the_plain_language_model(loaded, tmp_path):
    session = loaded("composed")
    weights, batch = saved_adapter(session, tmp_path), session.train.examples.batch([0])
    base = transformers.AutoModelForCausalLM.from_pretrained(session.backbone.lm_name, num_hidden_layers=2)
    model = PeftModel.from_pretrained(base, tmp_path).eval()
    standard = (batch.features[0] - weights["projector.mean"]) / weights["projector.deviation"]
    speech = 0.2 * (standard @ weights["projector.linear.weight"].T + weights["projector.linear.bias"])
    embedded = torch.cat([speech, model.get_input_embeddings()(torch.tensor(batch.prompts[0].after))])
    expected = model(inputs_embeds=embedded[None]).logits[:, -1].log_softmax(dim=-1)[:, batch.answer_ids]
    torch.testing.assert_close(outputs(session, [0]), expected, atol=1e-4, rtol=0)


@every_backbone
@pytest.mark.parametrize("train_encoder", [False, True])
def test_a_clip_scores_the_same_alone_and_among_others_but_other_audio_does_not(loaded, name, train_encoder):
    session = loaded(name, model__train_encoder=train_encoder)
    together = outputs(session, range(6))
    torch.testing.assert_close(torch.cat([outputs(session, [row]) for row in range(6)]), together, atol=1e-4, rtol=0)
    assert (together[0] - together[1]).abs().max() > 1e-3


@every_backbone
def test_the_transcript_counts_only_when_multimodal_and_is_all_that_is_ever_cut(loaded, name):
    unimodal, multimodal = loaded(name), loaded(name, model__modality="multimodal", model__max_transcript_tokens=8)
    first = unimodal.train.examples.utterances[0]
    pair = [replace(first, transcript=text) for text in ("one", "<|AUDIO|> [AUDIO] word " * 500)]
    torch.testing.assert_close(*outputs(unimodal, [0, 1], examples_of(unimodal, pair)))
    examples = examples_of(multimodal, pair)
    assert not torch.allclose(*outputs(multimodal, [0, 1], examples))
    short, long = examples.batch([0, 1]).prompts
    assert len(long.after) <= len(short.after) + 10
    assert (long.before, long.after[-3:]) == (short.before, short.after[-3:])
    assert len(examples.batch([1]).features[0]) == multimodal.backbone.audio_tokens(round(first.seconds * 16000))


@every_backbone
def test_the_two_answer_losses_rank_labels_alike(loaded, name):
    whole, labels = outputs(loaded(name), [0, 1]), outputs(loaded(name, model__answer_loss="labels"), [0, 1])
    torch.testing.assert_close(whole.log_softmax(dim=-1), labels, atol=1e-4, rtol=0)
    assert (whole.exp().sum(dim=-1) < 0.9).all()


@every_backbone
@pytest.mark.parametrize("train_encoder", [False, True])
def test_what_is_asked_for_is_trained_and_saved_and_nothing_else(loaded, tmp_path, name, train_encoder):
    session = loaded(name, model__train_encoder=train_encoder, model__train_projector=train_encoder)
    network, backbone, batch = session.engine.network.train(), session.backbone, session.train.examples.batch([0, 1])
    network(batch).sum().backward()
    trained = network.trainable()
    assert all(weight.grad.abs().sum() > 0 for weight in trained.values())
    assert any(key.startswith(backbone.encoder_module) for key in trained) == train_encoder
    assert any(key.startswith(backbone.projector_module) for key in trained) == (train_encoder or name == "composed")
    assert bool(batch.features) != train_encoder  # the cache steps aside
    weights = saved_adapter(session, tmp_path)
    back = adapter_weights(backbone, {path.name: path.read_bytes() for path in tmp_path.iterdir()})
    torch.testing.assert_close(back, weights)


@every_backbone
def test_gradient_checkpointing_recomputes_and_changes_no_gradient(loaded, name):
    gradients, calls = [], []
    for checkpointing in (False, True):
        session = loaded(name, model__gradient_checkpointing=checkpointing, model__lora__dropout=0.3)
        network = session.engine.network.train()
        network.parts.decoder.layers[0].self_attn.register_forward_pre_hook(
            lambda *_, on=checkpointing: calls.append(on)
        )
        torch.manual_seed(0)
        network(session.train.examples.batch([0, 1])).sum().backward()
        gradients.append({key: weight.grad for key, weight in network.trainable().items()})
    assert calls == [False, True, True]
    torch.testing.assert_close(*gradients)


@every_backbone
def test_bfloat16_stays_close(loaded, name):
    session = loaded(name, model__dtype="bfloat16")
    assert session.engine.network.parts.head.weight.dtype == torch.bfloat16
    np.testing.assert_allclose(outputs(session, range(4)), outputs(loaded(name), range(4)), atol=0.5)


@every_backbone
def test_labels_that_begin_alike_are_answered_by_letter(tiny, name):
    backbone = backbone_for(spec_with(tiny(name)).model)
    assert [answer.strip() for answer in Task.of(backbone, ["anger", "joy"]).answers] == ["anger", "joy"]
    task = Task.of(backbone, ["x1", "x2", "x3"])
    assert [answer.strip() for answer in task.answers] == ["A", "B", "C"]
    assert len(set(task.token_ids)) == 3


def test_a_model_of_the_wrong_kind_is_named(tiny, models):
    with pytest.raises(UserError, match="a voxtral model, but this backbone needs qwen2_audio"):
        backbone_for(spec_with(tiny("qwen2-audio", model__name=models["voxtral"]["model.name"])).model)
    with pytest.raises(UserError, match="has 3 layers"):
        backbone_for(spec_with(tiny(model__lm_layers=4)).model)
    with pytest.raises(UserError, match="/nowhere does not exist"):
        backbone_for(spec_with(tiny(model__lm="/nowhere")).model)
