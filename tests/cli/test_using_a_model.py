import shutil
import weakref

import numpy as np
import pytest
import torch
import transformers

from raysearch import workflows
from raysearch.corpus.altered import training_copies
from raysearch.errors import UserError
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import filled_cache
from raysearch.runs.folder import RunFolder
from raysearch.training import engine
from raysearch.training.inference import Scorer
from tests.support.corpus import ROOT, read_csv, write_corpus, write_csv
from tests.support.sessions import as_flags, spec_with, utterances_of


@pytest.fixture(scope="module")
def trained(tiny, spec_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    workflows.train(spec_path, folder / "run", tiny(model__modality="multimodal"))
    workflows.select(folder / "run", max_gap=100)
    workflows.export(folder / "run", folder / "model")
    return RunFolder.open(folder / "run"), folder / "model"


def test_an_export_is_the_selected_checkpoint_with_its_card(trained, cli):
    run, model = trained
    best, card = max(run.checkpoints(), key=lambda checkpoint: checkpoint.wf1), (model / "README.md").read_text()
    for words in (
        best.name,
        f"W-F1 {best.wf1:.1f}",
        "| de | female | 28 |",
        "| objective.epsilon | 0.02 |",
        "## Limits",
        "| train | de | female | 19 | 2 |",
        "**No claim is confirmed.**",
        "The largest recall gap is",
    ):
        assert words in card
    assert card.split("---")[1].strip() == 'tags: ["lora", "speech-emotion-recognition", "raysearch"]'  # local folders
    assert "manifest.csv" not in (model / "raysearch.json").read_text()
    assert cli("export", run.location, "--out", model).is_refusal_of(model, "--out")
    assert cli("export", run.location, "--out", model / "x", "--checkpoint", "t000-e2").is_refusal_of("t000-e02")


def test_predict_and_evaluate_give_the_recorded_predictions(trained, cli, manifest, tmp_path):
    run, model = trained
    recorded = run.dev_predictions(run.selection().checkpoint).to_pylist()
    result = cli(
        "evaluate", model, manifest, "--split=valid", "--intervals", "--out", tmp_path / "p.csv", "--json"
    ).json
    assert [row["prediction"] for row in read_csv(tmp_path / "p.csv")] == [row["prediction"] for row in recorded]
    figures = cli("metrics", tmp_path / "p.csv", "--intervals", "--json").json
    assert figures.pop("each") == {} and (figures | {"notes": []}).items() <= result.items()
    assert f"{figures['noise_floor']['p_value']:.3f}" in cli("metrics", tmp_path / "p.csv", "--intervals").out

    rows = [row for row in read_csv(manifest) if row["split"] == "dev"][:8]
    files = [*(manifest.parent / row["audio"] for row in rows), tmp_path / "gone.wav"]
    texts = [f"--transcript={text}" for text in (*(row["transcript"] for row in rows), "")]
    found = cli("predict", model, *files, *texts, "--json").json
    assert [row["label"] for row in found] == [*(row["prediction"] for row in recorded[:8]), None]
    assert (sum(found[0]["probabilities"].values()), found[8]["problem"]) == (pytest.approx(1), "missing")
    assert cli("predict", model, files[0]).is_refusal_of("model.modality=unimodal")


def test_evaluate_records_a_look_at_the_test_split_and_counts_labels_it_cannot_give(trained, cli, manifest, tmp_path):
    run, model = trained
    assert "on split: test" in cli("evaluate", run.location, manifest).out
    assert [use.command for use in run.test.uses()] == ["evaluate"]
    rows = [row | {"audio": manifest.parent / row["audio"], "split": ""} for row in read_csv(manifest)[:20]]
    rows[0]["label"] = "boredom"
    result = workflows.evaluate(model, write_csv(tmp_path / "other.csv", rows))
    assert (result["split"], result["count"], "boredom" in result["notes"][0]) == ("all", 19, True)
    assert "cannot hear" in cli("evaluate", model, manifest, "--no-adapter").err


def test_the_bare_backbone_scores_as_an_adapter_that_has_not_moved(tiny, spec_path, manifest, tmp_path):
    settings = tiny("qwen2-audio", train__epochs=1, train__learning_rate=1e-15)
    (untrained,) = workflows.train(spec_path, tmp_path / "run", settings)["evaluations"]
    workflows.train(spec_path, tmp_path / "moved", tiny("qwen2-audio", train__epochs=1))
    workflows.evaluate(spec_path, manifest, split="dev", overrides=settings, out=tmp_path / "spec.csv")
    workflows.evaluate(
        tmp_path / "moved", manifest, split="dev", checkpoint="t000-e01", adapter=False, out=tmp_path / "run.csv"
    )
    for name in ("spec.csv", "run.csv"):
        assert sum(float(row["loss"]) for row in read_csv(tmp_path / name)) / 101 == pytest.approx(
            untrained["dev_loss"], abs=1e-5
        )


def test_a_dry_run_counts_the_full_size_model_without_weights(cli, manifest, tmp_path):
    audio = {
        "num_mel_bins": 128,
        "d_model": 1280,
        "encoder_layers": 32,
        "encoder_attention_heads": 20,
        "encoder_ffn_dim": 5120,
    }
    text = {
        "model_type": "qwen2",
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "vocab_size": 156032,
    }
    transformers.Qwen2AudioConfig(audio_config=audio, text_config=text).save_pretrained(tmp_path / "7b")
    flags = as_flags({"model.name": str(tmp_path / "7b"), "data.manifest": str(manifest)})
    flags.append("--set=data.speech_only=false")
    command = ["search", ROOT / "search_spaces/paper.yaml", *flags, "--dry-run", "--out", tmp_path / "run"]
    plan = cli(*command, "--json").json
    assert (plan["parameters"], plan["trainable_parameters"]) == (8_397_094_912, 39_976_960)
    assert plan["steps_per_trial"] == 40 and plan["micro_batch_size"] * plan["accumulation"] >= 64
    assert 16e9 < plan["least_memory_per_worker"] < 18e9
    rounded = cli(*command, "--set=model.load_in_4bit=true", "--json").json["memory_per_worker"]
    assert [round(memory["weights"] / 1e9, 1) for memory in (plan["memory_per_worker"], rounded)] == [15.6, 6.0]
    sharded = cli(*command, "--set=model.load_in_4bit=true", "--set=resources.zero_stage=3")
    assert sharded.is_refusal_of("model.load_in_4bit", "resources.zero_stage")
    sharded = cli(*command, "--set=resources.zero_stage=3", "--set=resources.workers_per_trial=4096", "--json").json
    assert (sharded["trials_at_once"], sharded["memory_per_worker"]["weights"]) == (
        0,
        plan["memory_per_worker"]["weights"] // 4096,
    )
    assert f"limit of about {plan['smallest_confirmable_gap']:.1f}" in cli(*command).out
    assert not (tmp_path / "run").exists()


def test_a_dry_run_predicts_the_size_of_the_cache_and_of_a_checkpoint(tiny, spec_path, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    settings = tiny("qwen2-audio", train__epochs=1)
    plan = workflows.plan(spec_path, settings)
    workflows.train(spec_path, tmp_path / "run", settings)
    workflows.evaluate(tmp_path / "run", settings["data.manifest"], checkpoint="t000-e01")
    assert plan["cache_bytes"] == sum(np.load(path).nbytes for path in (tmp_path / "cache").rglob("*.npy"))
    adapter = tmp_path / "run/checkpoints/t000-e01/adapter/adapter_model.safetensors"
    assert 0 < adapter.stat().st_size - plan["checkpoint_bytes"] < 5000  # its header


def test_a_dry_run_counts_the_altered_copies_in_the_cache(tiny, spec_path, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    settings = tiny("qwen2-audio", train__copies=2)
    spec = spec_with(settings)
    learnt = [clip for clip in utterances_of(spec) if clip.split != "test"]
    filled_cache(backbone_for(spec.model), utterances_of(spec) + training_copies(learnt, 2), torch.device("cpu"))
    cached = sum(np.load(path).nbytes for path in (tmp_path / "cache").rglob("*.npy"))
    assert workflows.plan(spec_path, settings)["cache_bytes"] == cached


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["front", "nowhere"], "does not exist"),
        (["status", "."], "is not a run folder"),
        (["metrics", "."], "is a folder"),
        (["train", "--out", "run"], "Give a spec"),
        (["train", "--out", "run", "--replay", "run"], "RUN:TRIAL"),
        (["search", ROOT / "search_spaces/cpu.yaml", "--out", "run"], "data.manifest"),
        (["select", ".", "--max-gap", "-1"], "from 0 to 100"),
        (["predict", ".", "a.wav"], "neither an exported folder"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    result = cli(*arguments)
    assert (result.code, result.out, message in result.err, list(tmp_path.iterdir())) == (2, "", True, [])


def test_a_replays_look_at_the_test_split_counts_and_a_call_that_read_nothing_does_not(
    trained, cli, manifest, tmp_path
):
    first = RunFolder.open(shutil.copytree(trained[0].location, tmp_path / "first"))
    before = len(first.test.uses())
    first.drop_adapter("t000-e02")
    assert cli("confirm", first.location, "--max-gap=90", "--checkpoint=t000-e02").is_refusal_of("t000-e02", "--replay")
    assert cli("evaluate", first.location, manifest, "--checkpoint=t000-e03", "--set=model.lm=./moved").code == 2
    assert len(first.test.uses()) == before
    workflows.confirm(first.location, max_gap=90, checkpoint="t000-e03")
    workflows.replay(first.location, 0, tmp_path / "again")
    again = workflows.confirm(tmp_path / "again", max_gap=90, checkpoint="t000-e02")
    assert (again["test_uses"], len(first.test.uses())) == (before + 2, before + 1)
    assert workflows.export(tmp_path / "again", tmp_path / "model", checkpoint="t000-e03")["confirmed"] == []


def test_new_speakers_confirm_once_the_test_split_is_used_and_the_runs_own_do_not(trained, manifest, tmp_path):
    run, asked = shutil.copytree(trained[0].location, tmp_path / "run"), {"max_gap": 99, "checkpoint": "t000-e03"}
    listed = read_csv(write_corpus(tmp_path, [("train", 232), ("new", 192)]))[232:]  # the first are the run's audio
    rows = [row | {"split": "", "speaker": f"new {n % 16 // 4} {n // 16 % 6}"} for n, row in enumerate(listed)]
    new, later = write_csv(tmp_path / "new.csv", rows[:96]), write_csv(tmp_path / "later.csv", rows[96:])
    workflows.evaluate(run, manifest, checkpoint="t000-e03")
    verdict = workflows.confirm(run, data=new, **asked)
    assert verdict["data"] and not verdict["exploratory"] and workflows.confirm(run, data=new, **asked) == verdict
    assert verdict["tested"][0]["wf1"] == workflows.evaluate(run, new, checkpoint="t000-e03")["wf1"]
    workflows.evaluate(run, later, checkpoint="t000-e03")
    assert workflows.confirm(run, data=later, **asked)["exploratory"]
    known = write_csv(tmp_path / "known.csv", [rows[0] | {"speaker": "TRAIN-de-female-0"}, *rows[1:96]])
    for table in (manifest, known):
        with pytest.raises(UserError, match="is not new"):
            workflows.confirm(run, data=table, **asked)


def test_two_scorers_never_hold_their_models_at_once(trained):
    run, adapter = trained[0], trained[0].adapter("t000-e01")
    first, second = (Scorer(run.info.spec, run.info.labels) for _ in range(2))
    held = weakref.ref(first.engine(adapter).network.root)
    second.backbone.load, alive = lambda *a, **k: (alive.append(held()), first.backbone.load(*a, **k))[1], []
    second.engine(adapter)
    assert alive == [None]


def test_a_gpu_that_was_asked_for_and_cannot_be_used_is_a_warning(trained, monkeypatch, caplog):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    engine._warn_of_the_cpu.cache_clear()
    for gpus in (0, 1):
        assert engine.device_for(trained[0].info.spec.with_settings({"resources.gpus_per_worker": gpus})).type == "cpu"
        assert (engine.NO_CUDA in caplog.text) == bool(gpus)
