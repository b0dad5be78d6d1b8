"""A name that is meant as a folder stays one, wherever a model is named."""

import json

import pytest

from raysearch.audit.subject_names import zero_shot_subjects
from raysearch.config.loading import load_spec
from raysearch.config.spec import Spec
from raysearch.errors import ModelUnavailable
from raysearch.model.sources.hub import Source, source_of
from raysearch.runs import upgrade
from raysearch.runs.pins import Pin


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    for model in ("models/clinic-v2", "ward-model"):
        (folder / model).mkdir(parents=True)
        (folder / model / "config.json").write_text("{}")
    monkeypatch.chdir(folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    return folder


@pytest.mark.parametrize("name", ["models/clinic-v3", "modles/clinic-v2", "ward-modle", "models/a/b", "unmounted/a"])
def test_a_mistyped_folder_becomes_a_path(project, name):
    (project / "unmounted").symlink_to(project / "gone")
    assert load_spec({}, [f"model.encoder={name}"]).model.encoder == str(project / name)


@pytest.mark.parametrize("name", ["lab/clinic-v2", "gpt2", "models/clinic-v3@main"])
def test_a_hub_name_stays_as_it_is(project, name):
    assert load_spec({}, [f"model.encoder={name}"]).model.encoder == name


def test_a_shipped_spec_names_the_hubs_models_beside_any_folder(project):
    (project / "openai").mkdir()
    assert load_spec("recommended-cpu").model.encoder == "openai/whisper-base"


def test_a_name_in_a_file_counts_from_that_file(project, monkeypatch):
    spec = {"model": {"lm": "models/clinic-v3"}, "search": {"include": [{"model.lm": "models/clinic-v2"}]}}
    subjects = {"reader": {"text": "models/clinic-v3"}, "hearer": {"speech": {"encoder": "models/clinic-v3"}}}
    (project / "spec.yaml").write_text(json.dumps(spec))
    (project / "subjects.yaml").write_text(json.dumps({"subjects": subjects}))
    monkeypatch.chdir(project.parent)
    loaded = load_spec("project/spec.yaml")
    listed = zero_shot_subjects("project/subjects.yaml")
    assert loaded.search.include == [{"model.lm": str(project / "models/clinic-v2")}]
    assert {loaded.model.lm, listed["reader"].text, listed["hearer"].speech.encoder} == {
        str(project / "models/clinic-v3")
    }


def test_a_text_subject_on_the_command_line(project):
    assert zero_shot_subjects("text:models/clinic-v3")["models/clinic-v3"].text == str(project / "models/clinic-v3")


def test_a_stored_run_with_a_relative_folder_resumes_and_never_takes_it_for_a_hub_name(project, monkeypatch):
    include = {"search.include": [{"model.lm": "models/clinic-v2"}]}
    stored = Spec().with_settings(include)
    assert upgrade.as_it_began(load_spec({}, include), stored, reader=1) == stored
    monkeypatch.chdir(project.parent)
    source = source_of("models/clinic-v2", [Pin(name="models/clinic-v2", weights={})])
    assert type(source) is Source
    with pytest.raises(ModelUnavailable):
        source.weights()
