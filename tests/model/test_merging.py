"""A published speech-LLM is merged one file at a time."""

import shutil

import pytest
import torch
import transformers

from raysearch.model.adapter import adapter_files
from raysearch.model.merging import save_merged
from tests.support.sessions import lively_state, prepared_session, spec_with

QWEN = transformers.Qwen2AudioForConditionalGeneration


def merged(spec, folder):
    session = prepared_session(spec)
    weights = lively_state(session, spec).weights
    folder.mkdir()
    save_merged(session.backbone, adapter_files(session.backbone, weights), session.train.examples.task, folder)
    return session, weights, QWEN.from_pretrained(folder).state_dict()


def test_each_published_shard_becomes_one_with_the_adapter_in_it(tiny, tmp_path):
    settings = tiny("qwen2-audio")
    base = QWEN.from_pretrained(settings["model.name"])
    shutil.copytree(settings["model.name"], tmp_path / "base", ignore=shutil.ignore_patterns("*.safetensors"))
    base.save_pretrained(tmp_path / "base", max_shard_size=20_000)
    spec = spec_with(settings | {"model.name": str(tmp_path / "base")})
    _, adapter, found = merged(spec, tmp_path / "merged")

    expected = base.state_dict()
    for name, down in adapter.items():
        if ".lora_A" in name:
            change = spec.model.lora.alpha / spec.model.lora.r * adapter[name.replace("lora_A", "lora_B")] @ down
            expected[name.replace("lora_A.default.", "")] += change
    torch.testing.assert_close(found, dict(expected))
    published, written = ({path.name for path in (tmp_path / name).glob("model*")} for name in ("base", "merged"))
    assert written == published and len(written) > 3


def test_a_four_bit_model_is_merged_with_the_values_that_it_was_trained_on(tiny, tmp_path):
    functional = pytest.importorskip("bitsandbytes.functional")
    settings = tiny("qwen2-audio", model__load_in_4bit=True, model__lora__targets="q_proj")
    base = QWEN.from_pretrained(settings["model.name"])
    base.config.text_config.update({"hidden_size": 64, "intermediate_size": 128})  # a block has 64 weights
    shutil.copytree(settings["model.name"], tmp_path / "base")
    QWEN(base.config).save_pretrained(tmp_path / "base")
    session, _, found = merged(spec_with(settings | {"model.name": str(tmp_path / "base")}), tmp_path / "merged")
    name = "model.language_model.layers.0.mlp.up_proj.weight"
    trained_on = session.engine.network.root.get_parameter(name)
    torch.testing.assert_close(found[name], functional.dequantize_4bit(trained_on.data, trained_on.quant_state))
