"""Plain transformers is the oracle."""

import base64
from pathlib import Path

import pytest
import torch
import transformers
from peft import PeftModel

from raysearch.corpus.clips import inspect_clips
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.features import audio
from raysearch.model.adapter import adapter_files
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import Examples, filled_cache
from raysearch.model.prompts import task_for
from raysearch.training.footprint import footprint
from tests.support.corpus import tone, write_wav
from tests.support.sessions import lively_state, prepared_session, spec_with, utterances_of
from tests.support.without_raysearch import plain_processor

every_backbone = pytest.mark.parametrize("name", ["composed", "qwen2-audio", "qwen2.5-omni", "voxtral"])
pretrained_backbones = pytest.mark.parametrize("name", ["qwen2-audio", "qwen2.5-omni", "voxtral"])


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
    model = PeftModel.from_pretrained(backbone.model_class.from_pretrained(backbone.lm_name), folder).eval()
    multimodal = backbone.settings.modality == "multimodal"
    texts = [f'Transcript: "{u.transcript}"\n{task.question}' if multimodal else task.question for u in utterances]
    processor = plain_processor(backbone.lm_name)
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
        clips = [audio.listen(u.audio, 30).samples for u in utterances]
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
    standard = (batch.features[0][:-1] - weights["projector.mean"]) / weights["projector.deviation"]
    speech = 0.2 * (standard @ weights["projector.linear.weight"].T + weights["projector.linear.bias"])
    embedded = torch.cat([speech, model.get_input_embeddings()(torch.tensor(batch.prompts[0].after))])
    expected = model(inputs_embeds=embedded[None]).logits[:, -1].log_softmax(dim=-1)[:, batch.answer_ids]
    torch.testing.assert_close(outputs(session, [0]), expected, atol=1e-4, rtol=0)


@every_backbone
def test_labels_that_begin_alike_are_answered_by_letter(tiny, name):
    backbone = backbone_for(spec_with(tiny(name)).model)
    assert [answer.strip().lower() for answer in task_for(backbone, ["anger", "joy"]).answers] == ["anger", "joy"]
    task = task_for(backbone, ["x1", "x2", "x3"])
    assert [answer.strip() for answer in task.answers] == ["A", "B", "C"]
    assert len(set(task.token_ids)) == 3


@pytest.mark.parametrize(("spelling", "answers"), [(None, ["Anger", "Sadness"]), ("shortest", [" anger", " sadness"])])
def test_a_reply_begins_with_no_space_although_only_spaced_labels_are_single_tokens(tiny, spelling, answers):
    backbone = backbone_for(spec_with(tiny("qwen2-audio", model__answer_spelling=spelling)).model)
    backbone.text_ids = lambda text: [sum(text.encode())] if text.startswith(" ") else list(text.encode())  # as Qwen's
    assert task_for(backbone, ["anger", "sadness"]).answers == answers


def test_a_model_of_the_wrong_kind_is_named(tiny, models):
    with pytest.raises(UserError, match=r"voxtral .* qwen2_audio"):
        backbone_for(spec_with(tiny("qwen2-audio", model__name=models["voxtral"]["model.name"])).model)
    with pytest.raises(UserError, match="has 3 layers"):
        backbone_for(spec_with(tiny(model__lm_layers=4)).model).check()
    with pytest.raises(UserError, match="/nowhere does not exist"):
        backbone_for(spec_with(tiny(model__lm="/nowhere")).model).check()


@pytest.mark.parametrize("name", ["composed", "qwen2-audio"])
def test_lora_goes_on_the_named_layers_of_the_language_model_alone(loaded, name):
    trained = loaded(name, model__lora__targets=["v_proj", "layers.0.mlp.up_proj"]).engine.network.trainable()
    adapted = {key.partition("layers.")[2].partition(".lora")[0] for key in trained if "lora" in key}
    assert adapted == {"0.self_attn.v_proj", "1.self_attn.v_proj", "0.mlp.up_proj"}
    with pytest.raises(UserError, match=r"q_prj.*'q_proj'"):
        loaded(name, model__lora__targets="q_prj")


@pytest.mark.parametrize("encoder", ["composed", "wav2vec2", "hubert", "wavlm"])
@pytest.mark.parametrize(("layers", "numbers"), [(1, [1]), ("all", [0, 1, 2]), ([0, 2], [0, 2])])
def test_the_chosen_layers_are_those_of_plain_transformers(tiny, models, encoder, layers, numbers):
    name, clip = models[encoder]["model.encoder"], tone(500, 30 if encoder == "composed" else 0.5).astype("float32")
    backbone = backbone_for(spec_with(tiny(model__encoder=name, model__encoder_layers=layers)).model)
    plain = transformers.AutoModel.from_pretrained(name)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(clip, sampling_rate=16000, return_tensors="pt")
    plain = plain.encoder if encoder == "composed" else plain
    states = plain(**inputs, output_hidden_states=True).hidden_states
    norm = plain.layer_norm if (encoder, layers) == ("composed", 1) else torch.nn.Identity()
    frames = torch.cat([norm(states[number])[0] for number in numbers], dim=1)
    expected = torch.stack([frames.mean(dim=0), frames.std(dim=0, correction=0)])
    torch.testing.assert_close(backbone.encode(backbone.load_encoder(), [clip])[0][-2:], expected, atol=1e-4, rtol=0)


def test_four_bit_weights_take_the_memory_that_the_plan_counts_and_still_learn(loaded, tiny):
    session = loaded("wide", model__load_in_4bit=True)
    network, batch = session.engine.network, session.train.examples.batch(range(4))
    rounded = [weight for weight in network.parameters() if weight.dtype == torch.uint8]
    assert len(rounded) == 14 and 0 < (outputs(session, range(4)) - outputs(loaded("wide"), range(4))).abs().mean() < 1
    network.train()(batch).sum().backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.trainable().values())
    held = sum(w.nbytes for w in network.parameters()) + sum(w.quant_state.absmax.nbytes for w in rounded)
    plan = footprint(spec_with(tiny("wide", model__load_in_4bit=True)), session.train.examples.utterances)
    assert plan.memory_per_worker["weights"] == pytest.approx(held, rel=0.001)
    with pytest.raises(UserError, match=r"resources\.zero_stage 3"):
        spec_with(tiny(model__load_in_4bit=True, resources__zero_stage=3))
