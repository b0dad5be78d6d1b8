"""A probe that has learnt from altered copies, what is shown of it, and its light export."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, special
from sklearn.metrics import confusion_matrix

import raysearch
from raysearch import workflows
from raysearch.corpus.utterances import cross_validated
from raysearch.errors import UserError
from raysearch.fairness.calibration import fitted_temperature
from raysearch.results.front import Front
from raysearch.runs.folder import RunFolder
from tests.support.corpus import ROOT, read_csv, write_wav
from tests.support.sounds import speech
from tests.support.tiny_models import WORDS

LIGHT = """
import sys
from importlib.machinery import PathFinder

class Hiding(PathFinder):
    @classmethod
    def find_spec(cls, name, *arguments):
        hidden = "torch transformers peft ray deepspeed safetensors silero_vad huggingface_hub threadpoolctl onnx"
        return None if name in hidden.split() else super().find_spec(name, *arguments)

sys.meta_path[sys.meta_path.index(PathFinder)] = Hiding
from raysearch.cli import main
main(sys.argv[1:])
"""


def light(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-c", LIGHT, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300, **options)


@pytest.fixture(scope="module")
def settings(tiny):
    one_tuning = {"model.probe.layers": "all", "model.probe.pooling": "mean_deviation", "model.probe.decay": 0.1}
    return tiny() | one_tuning | {"model.backbone": "probe", "probes.trials": 1, "search.min_wf1": 0}


@pytest.fixture(scope="module")
def searched(settings, tmp_path_factory):
    """The run, and what the search said and began to do, in order. Its cache is empty, so that the order shows."""
    folder = tmp_path_factory.mktemp("calls")
    events = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYSEARCH_CACHE", str(folder / "cache"))
        workflows.search(
            "recommended-cpu",
            folder / "run",
            settings,
            say=events.append,
            on_progress=lambda task, *_: events.append(task),
        )
        workflows.export(folder / "run", folder / "model")
        yield RunFolder.open(folder / "run"), events


@pytest.fixture
def model(searched):
    return Path(searched[0].location).with_name("model")


def test_the_first_answer_comes_before_the_copies_and_is_never_the_choice(searched):
    run, events = searched
    first_answer = next(place for place, event in enumerate(events) if "First answer" in event)
    assert first_answer < events.index("Encoding altered copies")
    copies = {probe.name: run.spec_of(run.trial(probe.trial)).train.copies for probe in run.probes.checkpoints()}
    assert list(copies.values()) == [None, None, 1, 1, 1]
    assert {copies[row.name] for row in Front.of_run(run).rows} == {1}
    assert len(run.predictions_out_of_fold("p10002")) == len(cross_validated(run.utterances))


def test_copies_help_under_the_conditions(searched, manifest):
    def under_conditions(checkpoint):
        rows = workflows.evaluate(searched[0].location, manifest, checkpoint=checkpoint, conditions=True)["conditions"]
        return np.mean([row["score"] for row in rows["rows"][1:]])

    assert under_conditions("p10002") > under_conditions("p10000") + 3


def test_the_report_and_the_card_have_the_table_from_weights_that_did_not_learn_dev(searched, model):
    run, _ = searched
    choice = json.loads((model / "raysearch.json").read_text())["checkpoint"]
    recorded, telephone, *_ = run.conditions(choice).rows
    assert recorded.score == pytest.approx(
        workflows.compare(run.location, run.location, class_mix="observed")["first"]["wf1"]
    )
    assert telephone.score_change.difference == pytest.approx(telephone.score - recorded.score)
    assert f"| telephone | {telephone.score:.1f}," in (model / "README.md").read_text()
    assert f"<td>{telephone.score:.1f}<small>" in Path(run.location, "report.html").read_text()

    dev = run.dev_predictions(choice).to_pylist()
    women = [row for row in dev if row["gender"] == "female"]
    kept = [row for row in women if max(row[f"probability_{label}"] for label in WORDS) >= 0.5]
    right = np.mean([row["label"] == row["prediction"] for row in kept])
    assert f"| 50% | {100 * len(kept) / len(women):.0f}% | {100 * right:.0f}% |" in (model / "README.md").read_text()


def test_the_temperature_is_the_one_under_which_the_targets_are_likeliest():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5, 3000))
    targets = (logits / 1.7 + random.gumbel(size=logits.shape)).argmax(axis=0)
    weights = random.uniform(0.2, 1, 3000)

    def loss(temperature):
        return -weights @ special.log_softmax(logits / temperature, axis=0)[targets, np.arange(3000)]

    best = optimize.minimize_scalar(loss, bounds=(0.3, 4), method="bounded").x
    assert fitted_temperature(logits, targets, weights) == pytest.approx(best, rel=1e-2)


def test_evaluate_gives_recalls_the_confusion_matrix_and_the_calibration(model, manifest, tmp_path, cli):
    result = workflows.evaluate(model, manifest, out=tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    expected = 100 * confusion_matrix(
        *zip(*((r["label"], r["prediction"]) for r in rows), strict=True), normalize="true"
    )
    assert np.array(list(result["confusion"].values())) == pytest.approx(expected)
    assert list(result["recalls"]["all"].values()) == pytest.approx(expected.diagonal())
    assert result["calibration"]["all"]["accuracy"] == pytest.approx(expected.diagonal().mean())
    printed = cli("evaluate", model, manifest, "--conditions").out
    assert all(text in printed for text in (f"{expected[0, 0]:.1f}", "Confusion", "Calibration", "telephone"))


def test_predict_and_evaluate_agree_among_some_of_the_labels(model, manifest, tmp_path):
    result = workflows.evaluate(model, manifest, labels=["Sadness", "anger"], out=tmp_path / "out.csv")
    rows = read_csv(tmp_path / "out.csv")
    assert result["count"] == len(rows) == 32
    clips = [manifest.parent / row["id"] for row in rows]
    for row, whole, limited in zip(
        rows, workflows.predict(model, clips), workflows.predict(model, clips, labels=["anger", "sadness"]), strict=True
    ):
        anger, sadness = (whole["probabilities"][label] for label in ("anger", "sadness"))
        assert limited["probabilities"] == pytest.approx(
            {"anger": anger / (anger + sadness), "sadness": sadness / (anger + sadness)}
        )
        assert limited["label"] == row["prediction"]
    for labels in (["anger"], ["anger", "angry"]):
        with pytest.raises(UserError):
            raysearch.load(model, labels=labels)


def test_without_torch_an_export_gives_the_answers_of_its_run(searched, model, manifest, tmp_path):
    pause = np.zeros(8000)
    clips = [
        write_wav(tmp_path / "call.wav", np.concatenate([speech(), pause, speech()])),
        manifest.parent / "test/0.wav",
    ]
    on_speech = ["--set", "data.speech_only=true"]
    done = light("predict", model, *clips, *on_speech, "--json")
    assert done.returncode == 0, done.stderr
    call, tone = json.loads(done.stdout)
    (expected,) = raysearch.load(searched[0].location, overrides=on_speech[1:]).predict(clips[0])
    assert call["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-3)
    assert [part["start"] for part in call["segments"]] == [part["start"] for part in expected["segments"]]
    assert len(call["segments"]) > 1 and tone["label"] is None

    done = light("evaluate", model, manifest, "--conditions", "--json")
    assert done.returncode == 0, done.stderr
    figures = [json.loads(done.stdout), workflows.evaluate(model, manifest, conditions=True)]
    ours, theirs = ([row["score"] for row in result["conditions"]["rows"]] for result in figures)
    assert ours == pytest.approx(theirs)
    refused = light("predict", searched[0].location, clips[0])
    assert (refused.returncode, "`train` extra" in refused.stderr) == (2, True)


def test_a_damaged_onnx_file_is_named(model, tmp_path):
    file = Path(shutil.copytree(model, tmp_path / "model")) / "onnx/model.onnx"
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    with pytest.raises(UserError, match=r"model\.onnx"):
        raysearch.load(tmp_path / "model")


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_predicting_contacts_nothing(model, tmp_path):
    """It runs in a network of its own, where the user may make one, and the telemetry's switch is not handed to it."""
    apart = ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("a network namespace cannot be made here")
    trace = ["strace", "-f", "-e", "trace=connect,sendto,sendmsg,sendmmsg", "-o", tmp_path / "trace"]
    clip = write_wav(tmp_path / "clip.wav", speech())
    prefix = [*apart, "env", "-u", "ORT_DISABLE_TELEMETRY", f"HOME={tmp_path}", *trace]
    done = light("predict", model, clip, "--set", "data.speech_only=true", prefix=prefix)
    assert done.returncode == 0, done.stderr
    assert re.findall(r".*AF_INET.*", (tmp_path / "trace").read_text()) == []


@pytest.mark.thorough
def test_a_probe_on_a_waveform_encoder_has_an_onnx_form_too(settings, models, tmp_path):
    changes = settings | {"model.encoder": models["wav2vec2"]["model.encoder"], "train.copies": None}
    workflows.search("recommended-cpu", tmp_path / "run", changes)
    workflows.export(tmp_path / "run", tmp_path / "model")
    clip = write_wav(tmp_path / "clip.wav")
    (found,) = json.loads(light("predict", tmp_path / "model", clip, "--json").stdout)
    assert found["probabilities"] == pytest.approx(
        workflows.predict(tmp_path / "run", clip)[0]["probabilities"], abs=1e-3
    )


def test_a_fine_tuned_trial_hears_each_clip_once_an_epoch_and_half_of_them_altered(tiny, tmp_path, monkeypatch):
    from raysearch.model.examples import Examples

    heard = []
    features = Examples._features
    monkeypatch.setattr(Examples, "_features", lambda *given: heard.append(given[2]) or features(*given))
    changes = tiny(train__epochs=1, train__copies=1, objective__mode="balanced")
    workflows.train("cpu", tmp_path, changes)
    trained_on = [clip for clip in heard if clip.split == "train"][-67:]
    assert len({clip.id for clip in trained_on}) == 67
    assert 20 < sum(bool(clip.alteration) for clip in trained_on) < 47
    assert not any(clip.alteration for clip in heard if clip.split == "dev")
