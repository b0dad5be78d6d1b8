"""A run keeps no secret and no column that it does not use, and an export names no person and no local path."""

import json
import re
import shutil

import pytest

from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.corpus.utterances import in_split
from raysearch.errors import ModelUnavailable, UserError
from raysearch.launch.run_setup import started_run
from raysearch.runs.columns import with_columns
from raysearch.runs.folder import RunFolder
from tests.support.corpus import read_csv, write_csv
from tests.support.sessions import spec_with


def holding(folder, *words):
    """Return the files that hold any of the words, in any case and even with Markdown's escapes."""
    matches = []
    for path in folder.rglob("*"):
        if path.is_file():
            content = path.read_bytes().replace(b"\\", b"").lower()
            matches += [(path.name, word) for word in words if str(word).lower().encode() in content]
    return matches


def clinic(manifest, folder):
    """Write a manifest with private columns, whose splits share speakers and a recording."""
    rows = [
        row | {"audio": manifest.parent / row["audio"], "diagnosis": f"dysarthria {number % 3}"}
        for number, row in enumerate(read_csv(manifest))
    ]
    for row in rows:
        row["speaker"] = "Zelenka-" + row["speaker"].partition("-")[2]
    return write_csv(folder / "ward7.csv", [*rows, rows[0] | {"split": "test"}])


@pytest.fixture(scope="module")
def trained(tiny, spec_path, manifest, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    (folder / "words.csv").write_text("female,male\nwoman,man\n")
    settings = tiny(train__epochs=1, data__manifest=clinic(manifest, folder))
    workflows.train(spec_path, folder / "run", settings | {"data.swap_words": {"en": str(folder / "words.csv")}})
    assert workflows.confirm(folder / "run", max_gap=100)["shared_speakers"]
    return RunFolder.open(folder / "run")


@pytest.mark.parametrize("merge", [False, True])
def test_an_export_names_no_speaker_clip_or_local_path(trained, tmp_path, tmp_path_factory, manifest, merge):
    workflows.export(trained.location, tmp_path, merge=merge)
    assert holding(tmp_path, "Zelenka", "ward7", "dysarthria", "train/0.wav", tmp_path_factory.getbasetemp()) == []
    card = (tmp_path / "README.md").read_text().replace("\\", "")
    assert "8 speaker(s)" in card  # the card counts what the splits share, and names none of it
    assert "1 clip(s)" in card
    clip = manifest.parent / "test/0.wav"
    (exported,) = workflows.predict(tmp_path, clip)
    (original,) = workflows.predict(trained.location, clip)
    assert exported["probabilities"] == pytest.approx(original["probabilities"], abs=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize("backbone", ["classifier", "wav2vec2", "qwen2-audio", "qwen2.5-omni", "voxtral"])
def test_no_kind_of_whole_model_holds_a_local_path(tiny, spec_path, tmp_path, tmp_path_factory, backbone):
    workflows.train(spec_path, tmp_path / "run", tiny(backbone, train__epochs=1))
    workflows.export(tmp_path / "run", tmp_path / "model", checkpoint="t000-e01", merge=True)
    assert holding(tmp_path / "model", tmp_path_factory.getbasetemp()) == []


def test_groups_that_are_speakers_are_not_named_either(tiny, spec_path, manifest, tmp_path):
    settings = tiny(train__epochs=1, data__manifest=clinic(manifest, tmp_path), data__group="speaker")
    workflows.train(spec_path, tmp_path / "run", settings)
    workflows.confirm(tmp_path / "run", max_gap=100, checkpoint="t000-e01")
    workflows.export(tmp_path / "run", tmp_path / "model", checkpoint="t000-e01")
    assert holding(tmp_path / "model", "Zelenka") == []


def test_another_machine_is_told_to_give_the_local_base_models(trained, models, manifest, tmp_path, monkeypatch):
    model = tmp_path / "model"
    clip = manifest.parent / "test/0.wav"
    workflows.export(trained.location, model)
    expected = workflows.predict(model, clip)
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "another cache"))
    monkeypatch.setenv("RAYSEARCH_DATA", str(tmp_path / "another data folder"))
    with pytest.raises(ModelUnavailable, match="--set KEY=FOLDER"):
        workflows.predict(model, clip)
    folders = {key: models["composed"][key] for key in ("model.encoder", "model.lm")}
    assert workflows.predict(model, clip, overrides=folders) == expected


def test_a_run_keeps_no_column_that_it_does_not_use(trained):
    tables = [path.relative_to(trained.store.local).as_posix() for path in trained.store.local.rglob("*.parquet")]
    columns = {column for name in tables for column in trained.store.read_table(name).column_names}
    assert "gender" in columns and not {"age", "diagnosis"} & columns
    assert holding(trained.store.local, "dysarthria") == []


def test_such_a_column_is_read_from_the_manifest_when_it_is_asked_for(trained, tmp_path):
    rows = read_csv(trained.info.spec.data.manifest[0])
    test = in_split(trained.utterances, "test")
    data = trained.info.spec.data.model_copy(update={"manifest": [str(tmp_path / "m.csv")]})
    assert with_columns(test, ["gender"], data) == test
    with pytest.raises(UserError, match=r"\bage\b"):
        with_columns(test, ["age"], data)
    write_csv(tmp_path / "m.csv", rows)
    completed = with_columns(test[::-1], ["age"], data)
    assert [utterance.value("age") for utterance in completed] == [
        row["age"] for row in rows if row["split"] == "test"
    ][::-1]
    with pytest.raises(UserError, match="'age'"):
        with_columns(test, ["agee"], data)
    write_csv(tmp_path / "m.csv", [*rows[:-2], rows[-2] | {"label": rows[-3]["label"]}, rows[-1]])
    with pytest.raises(UserError, match=re.escape(test[-2].id)):
        with_columns(test, ["age"], data)


def test_a_loggers_key_reaches_the_logger_and_no_file(tiny, tmp_path):
    callbacks = {"wandb": {"project": "ser", "api_key": "hunter2"}}
    for _ in ("begun", "resumed"):
        with started_run(tmp_path, spec_with(tiny(search__callbacks=callbacks)), "search") as run:
            assert run.info.spec.search.callbacks == callbacks
        assert holding(tmp_path, "hunter2") == []
        stored = json.loads((tmp_path / "run.json").read_text())
        stored["spec"]["search"]["callbacks"] = callbacks  # as an earlier release left it
        (tmp_path / "run.json").write_text(json.dumps(stored))


@pytest.mark.parametrize(
    "setting", ["resources.deepspeed.comet.api_key=k", "resources.deepspeed={comet: {api_key: k}}"]
)
def test_a_key_that_workers_would_read_from_the_run_is_refused(setting):
    with pytest.raises(UserError, match=r"comet\.api_key"):
        load_spec("cpu", [setting])


@pytest.mark.parametrize("name", ["./corpsu/clinic", "corpsu/clinic", "corpsu/clinic@v1"])
def test_a_mistyped_folder_is_not_sent_to_the_hub(name, tmp_path, monkeypatch):
    asked = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **options: asked.append(name))
    with pytest.raises(UserError, match=re.escape(str(tmp_path / "corpsu/clinic"))):
        workflows.check(name)
    assert asked == []


@pytest.mark.thorough
def test_a_wrong_root_is_not_kept(tiny, spec_path, manifest, tmp_path, monkeypatch):
    corpus = shutil.copytree(manifest.parent, tmp_path / "first")
    run = tmp_path / "run"
    settings = tiny(data__manifest=corpus / manifest.name, train__epochs=1)
    workflows.train(spec_path, run, settings)
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cold"))
    right = corpus.rename(tmp_path / "right")
    before = (run / "utterances.parquet").read_bytes()
    wrong = shutil.copytree(right, tmp_path / "wrong")
    for clip in wrong.rglob("*.wav"):  # another corpus, with the same names
        clip.write_bytes(clip.read_bytes()[:-2] + b"\x7f\x7f")
    with pytest.raises(UserError, match=re.escape(f"{wrong}/")):
        workflows.confirm(run, max_gap=99, root=wrong)
    workflows.train(spec_path, run, settings | {"data.manifest": wrong / manifest.name})
    assert (run / "utterances.parquet").read_bytes() == before
    spoilt = RunFolder.open(run)  # as an earlier release would have left it
    spoilt.move_audio({utterance.id: str(wrong / utterance.id) for utterance in spoilt.utterances})
    assert workflows.confirm(run, max_gap=99, root=right)["tested"]
    assert all(utterance.audio.startswith(str(right)) for utterance in RunFolder.open(run).utterances)
