"""Models by their hub names, from a mirror that serves no listing."""

import hashlib
import json
import shutil
import threading
from pathlib import Path

import pytest

from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.errors import ModelUnavailable
from raysearch.model.sources.downloads import watching_downloads
from raysearch.model.sources.staging import pin_models, stage
from raysearch.runs.folder import RunFolder
from tests.support.corpus import WORDS
from tests.support.mirror import (
    Mirror,
    fetch_as_another_program,
    load_tokenizer,
    pin_from,
    prompt_of,
    use_configuration,
    with_other_weights,
)

NAMES = {"model.encoder": "lab/ears", "model.lm": "lab/lm"}
THOROUGH, OTHER_WHOLE_MODELS = pytest.mark.thorough, ("qwen2.5-omni", "voxtral")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    mirror = Mirror(tmp_path_factory.mktemp("node"))
    yield mirror
    mirror.close()


@pytest.fixture
def mirror(server, models):
    server.reset()
    for key, name in NAMES.items():
        server.publish(name, models["composed"][key])
    return server


@pytest.fixture
def clip(manifest):
    return str(next(Path(manifest).parent.rglob("*.wav")))


@pytest.fixture
def train(mirror, spec_path, tiny, tmp_path):
    def trained(settings=NAMES):
        mirror.call(workflows.train, spec_path, tmp_path / "run", tiny(train__epochs=1) | settings)
        return tmp_path / "run"

    return trained


@pytest.mark.thorough
@pytest.mark.parametrize("takes_commits", [True, False])
def test_an_empty_cache_gets_what_is_needed_and_then_no_network_is(mirror, train, clip, takes_commits):
    mirror.takes_commits = takes_commits
    run = train()
    assert {"model.safetensors", "tokenizer.json", "preprocessor_config.json"} <= mirror.sent()
    mirror.requests.clear()
    assert mirror.call(workflows.predict, run, clip)[0]["label"] in WORDS
    assert mirror.requests == []


@pytest.mark.thorough
@pytest.mark.parametrize("form", ["shards", "pickle"])
def test_other_layouts_of_weights(mirror, models, train, tmp_path, form):
    import torch
    import transformers

    folder = shutil.copytree(models["composed"]["model.lm"], tmp_path / "lm")
    lm = transformers.AutoModelForCausalLM.from_pretrained(models["composed"]["model.lm"])
    (folder / "model.safetensors").unlink()
    torch.save(lm.state_dict(), folder / "pytorch_model.bin")
    if form == "shards":
        lm.save_pretrained(folder, max_shard_size="50KB")
    mirror.publish("lab/lm", folder)
    files = RunFolder(train()).info.models[1].weights
    assert len(files) > 1 if form == "shards" else list(files) == ["pytorch_model.bin"]
    assert ("pytorch_model.bin" in mirror.sent()) == (form == "pickle")


def test_a_driver_pins_every_model_of_a_search_without_fetching_weights(mirror, models, spec_path, tiny, tmp_path):
    second = with_other_weights(models["composed"]["model.lm"], tmp_path / "second")
    commit = mirror.publish("lab/lm", second, "v2")
    mirror.publish("Qwen/Qwen2-Audio-7B-Instruct", models["qwen2-audio"]["model.name"])
    spec = load_spec(spec_path, tiny() | NAMES).with_settings({"space": {"model.lm": ["lab/lm", "lab/lm@v2"]}})
    spec = spec.with_settings({"search.include": [{"model.backbone": "qwen2-audio"}]})
    pins = {pin.name: pin for pin in mirror.call(pin_models, spec, WORDS, True)}
    assert list(pins) == ["lab/ears", "lab/lm", "lab/lm@v2", "Qwen/Qwen2-Audio-7B-Instruct"]
    digest = hashlib.sha256((second / "model.safetensors").read_bytes()).hexdigest()
    assert (pins["lab/lm@v2"].revision, pins["lab/lm@v2"].weights) == (commit, {"model.safetensors": digest})
    assert not [file for file in mirror.sent() if file.endswith(".safetensors")]
    mirror.requests.clear()
    mirror.call(pin_models, spec, WORDS, True)
    assert mirror.requests == []


@pytest.mark.parametrize("tags", ["sha256", "md5"])
def test_features_have_one_key_wherever_the_encoder_lies(mirror, spec_path, tiny, tags):
    mirror.tags = tags
    by_name, in_folders = (load_spec(spec_path, tiny() | names).model for names in (NAMES, {}))
    assert mirror.call(stage, by_name, WORDS) == stage(in_folders, WORDS)


@pytest.mark.parametrize(
    "backbone", ["qwen2-audio", *(pytest.param(name, marks=THOROUGH) for name in OTHER_WHOLE_MODELS)]
)
def test_a_cache_with_part_of_a_model_is_completed(mirror, models, spec_path, tiny, backbone):
    mirror.publish("lab/whole", models[backbone]["model.name"])
    mirror.call(fetch_as_another_program, "lab/whole", "config.json", "model.safetensors")
    by_name, in_a_folder = (
        load_spec(spec_path, tiny(backbone) | changes).model for changes in ({"model.name": "lab/whole"}, {})
    )
    assert mirror.call(prompt_of, by_name, WORDS) == prompt_of(in_a_folder, WORDS)


def test_a_part_that_cannot_be_completed_is_refused_and_a_whole_is_used(mirror, models, spec_path, tiny):
    folder = Path(models["qwen2-audio"]["model.name"])
    commit = mirror.publish("lab/whole", folder)
    mirror.call(fetch_as_another_program, "lab/whole", "config.json", "model.safetensors")
    model = load_spec(spec_path, tiny("qwen2-audio", model__name="lab/whole")).model
    files = mirror.commits.pop(("lab/whole", commit))
    with pytest.raises(ModelUnavailable, match="HF_ENDPOINT"):
        mirror.call(prompt_of, model, WORDS)
    mirror.commits["lab/whole", commit] = files
    mirror.call(fetch_as_another_program, "lab/whole", *files)
    mirror.commits.clear()
    assert mirror.call(prompt_of, model, WORDS)[0].labels == list(WORDS)


def test_a_run_and_its_export_keep_their_revision_when_the_hub_moves_on(mirror, models, train, clip, tmp_path):
    run, commit, out = train(), mirror.branches["lab/lm", "main"], tmp_path / "export"
    mirror.call(workflows.export, run, out, checkpoint="t000-e01")
    assert json.loads((out / "adapter_config.json").read_text())["revision"] == commit
    assert commit in (out / "README.md").read_text()
    expected = mirror.call(workflows.predict, out, clip)
    mirror.publish("lab/lm", with_other_weights(models["composed"]["model.lm"], tmp_path / "other"))
    for model in (run, out):
        mirror.another_node()
        assert mirror.call(workflows.predict, model, clip) == expected
    mirror.another_node()
    mirror.takes_commits = False
    with pytest.raises(ModelUnavailable, match=f"lab/lm .* {commit}.* no longer"):
        mirror.call(workflows.predict, out, clip)


def test_a_cache_whose_revision_the_mirror_has_left_follows_the_mirror(mirror, models, train, tmp_path):
    mirror.call(fetch_as_another_program, "lab/lm", "config.json")
    commit = mirror.publish("lab/lm", with_other_weights(models["composed"]["model.lm"], tmp_path / "other"))
    mirror.takes_commits = False
    assert RunFolder(train()).info.models[1].revision == commit


def test_a_gated_model_needs_a_token(mirror, train):
    mirror.token = "hf_test"
    with pytest.raises(ModelUnavailable, match=r"gated.*HF_TOKEN"):
        train()
    (mirror.home / "hf").mkdir(parents=True, exist_ok=True)
    (mirror.home / "hf/token").write_text(mirror.token)
    assert RunFolder(train()).checkpoints()


@pytest.mark.parametrize("name", ["lab/none", "lab/lm@none"])
def test_a_wrong_name_is_met_before_the_run_begins(train, tmp_path, name):
    with pytest.raises(ModelUnavailable, match=f"'{name}'.*HF_ENDPOINT"):
        train(NAMES | {"model.lm": name})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"model.encoder": "models/clinic-v3"},
        {"model.lm": "models/clinic-v3"},
        {"model.backbone": "qwen2-audio", "model.name": "models/clinic-v3"},
        {"space.model.lm": ["models/clinic-v3"]},
        {"search.include": [{"model": {"lm": "models/clinic-v3"}}]},
    ],
)
def test_a_mistyped_folder_is_not_sent_to_the_hub(mirror, models, tmp_path, settings):
    shutil.copytree(models["composed"]["model.encoder"], tmp_path / "models/clinic-v2")
    with pytest.raises(ModelUnavailable, match="clinic-v2"):
        mirror.call(pin_from, tmp_path, models["composed"] | settings, WORDS)
    assert mirror.requests == []


def test_a_hub_name_still_works_beside_a_folder_of_its_owners_name(mirror, models, tmp_path):
    (tmp_path / "lab").mkdir()
    for name in ("lab/ears@main", "lab/ears"):  # the second is in the hub's cache by then
        mirror.call(pin_from, tmp_path, models["composed"] | {"model.encoder": name}, WORDS)
    assert "config.json" in mirror.sent()


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(mirror, status):
    mirror.call(use_configuration, "lab/lm")
    mirror.busy_answers = [status]
    assert mirror.call(load_tokenizer, "lab/lm") > 10 and not mirror.busy_answers


def test_a_download_is_a_sign_of_life_only_while_it_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    (tmp_path / "blobs").mkdir()
    download = tmp_path / "blobs/0a.incomplete"
    download.touch()
    has_grown = threading.Event()
    with watching_downloads(has_grown.set, 0.02):
        assert not has_grown.wait(0.2)
        for _ in range(500):
            download.write_bytes(b"more")
            if has_grown.wait(0.01):
                break
    assert has_grown.is_set()
