"""One way of hearing: in training, on dev, in `confirm`, in `evaluate` and in `predict`. The speech is synthetic."""

import json

import numpy as np
import pytest
import transformers
from scipy import signal

import raysearch
from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.corpus.answers import probabilities_in
from raysearch.corpus.utterances import Utterance, Window, in_split
from raysearch.corpus.windows import Windows, window_lengths
from raysearch.errors import UserError
from raysearch.launch.run_setup import prepare_new_run
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.training.engine import TorchEngine
from raysearch.training.session import Session
from raysearch.training.step import train_step
from raysearch.training.trainer_state import TrainerState
from tests.support.corpus import read_csv, tone, write_csv, write_wav
from tests.support.probe_runs import only_probes
from tests.support.sessions import spec_with
from tests.support.sounds import RATE, joined, other_sounds, speech, write_spoken_corpus


def odd_recordings(seed):
    """By name. Each seed speaks at a speed of its own, so that none is a copy of another clip."""
    clips = [signal.resample_poly(speech((seed + number) % 12), 177 + 2 * seed, 200) * 0.9 for number in range(40)]
    trimmed = [clip[RATE // 5 : -RATE // 4] for clip in clips]
    return {
        "pauses": joined(clips[:6], np.zeros(RATE // 2))[0],
        "no-pause": np.concatenate(trimmed[:9]),
        "minutes": joined(clips, np.zeros(RATE))[0],
        "late": np.concatenate([np.zeros(31 * RATE), clips[0], np.zeros(RATE)]),
        "noise": 0.1 * other_sounds(seed, 2)["white noise"],
        "silence": np.zeros(RATE),
    }


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Ordinary clips, and in each split one of every odd recording."""
    folder = tmp_path_factory.mktemp("odd")
    rows = read_csv(write_spoken_corpus(folder))
    for seed, split in enumerate(("train", "dev", "test")):
        like = next(row for row in rows if row["split"] == split)
        for name, samples in odd_recordings(seed).items():
            rows.append(like | {"audio": write_wav(folder / f"{split}-{name}.wav", samples)})
    return write_csv(folder / "manifest.csv", rows)


@pytest.fixture(scope="module")
def settings(tiny, corpus):
    return tiny(data__manifest=str(corpus), data__speech_only=True, train__epochs=1, search__min_wf1=0)


@pytest.fixture(scope="module")
def fine_tuned(settings, spec_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fine-tuned") / "run"
    workflows.train(spec_path, folder, settings)
    return folder


@pytest.fixture(scope="module", params=["head", "t000-e01"])
def trained(request, settings, fine_tuned, tmp_path_factory):
    """A run, a checkpoint of it, and that checkpoint's export."""
    folder = tmp_path_factory.mktemp("trained")
    run = only_probes(settings, folder / "run")[0] if request.param == "head" else RunFolder.open(fine_tuned)
    exported = workflows.export(run.location, folder / "model", checkpoint=request.param)
    return run, exported["checkpoint"], folder / "model"


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        ([2.0, 3.0] * 100, (2.5, 3.3)),
        ([2.0] * 95 + [25.0, 600.0] * 3, (2.0, 2.2)),  # a few long ones do not teach a model their length
        ([28.0] * 10, (28.0, 30.0)),
        ([300.0] * 10, (20.0, 30.0)),
        ([0.2] * 10, (0.5, 1.0)),
    ],
)
def test_window_lengths_follow_the_training_clips(seconds, expected):
    assert window_lengths(seconds, 30.0) == expected


def test_a_recordings_probabilities_are_its_windows_mean_by_length():
    windows = [(Window(0, RATE, "a"), Window(RATE, 3 * RATE, "b")), (), None]
    recordings = [Utterance("", "", "", digest="c", seconds=5, windows=parts) for parts in windows]
    found = np.exp(Windows.of(recordings).joined(np.log([[1e-30, 1], [0.6, 0.4], [0.1, 0.9]])))
    np.testing.assert_allclose(found, [[0.45, 0.55], [np.nan, np.nan], [0.1, 0.9]])


def test_no_window_is_longer_than_the_training_clips_and_the_export_records_that(trained):
    run, _, export = trained
    window = run.info.spec.data.window
    ordinary = [u.seconds for u in in_split(run.utterances, "train") if "/train-" not in u.audio]
    assert max(ordinary) <= window.longest_seconds <= 1.15 * max(ordinary)
    assert json.loads((export / "raysearch.json").read_text())["spec"]["data"]["window"] == window.model_dump()
    trained_on = Windows.of(in_split(run.utterances, "train"))
    assert max(clip.seconds for clip in trained_on.clips) <= window.longest_seconds
    counts = {u.audio.rpartition("train-")[2]: len(u.windows) for u in trained_on.recordings}
    assert (counts["pauses.wav"], counts["minutes.wav"], counts["late.wav"], counts["noise.wav"]) == (6, 40, 1, 0)

    unbroken = odd_recordings(0)["no-pause"]
    (found,) = raysearch.load(export).predict(unbroken, rate=RATE)
    lengths = [segment["end"] - segment["start"] for segment in found["segments"]]
    assert max(lengths) <= window.longest_seconds
    assert sum(lengths) == pytest.approx(len(unbroken) / RATE, abs=0.1)


def test_dev_confirm_evaluate_and_predict_agree_on_short_long_and_speechless_clips(trained, corpus, tmp_path):
    run, checkpoint, export = trained
    verdict = workflows.confirm(run.location, checkpoint=checkpoint, max_gap=100)
    assert verdict["tested"], verdict["reason"]
    stored = {"dev": run.dev_predictions(checkpoint), "test": run.test.predictions(checkpoint)}
    if run.checkpoint(checkpoint).weights == "refit":  # other weights gave its dev answers, but they heard alike
        on_dev = stored.pop("dev")
        predicted = raysearch.load(export).predict(on_dev["id"].to_pylist())
        is_speechless = np.isnan(probabilities_in(on_dev)).all(axis=1).tolist()
        assert [not row["probabilities"] for row in predicted] == is_speechless
        assert sum(is_speechless) == 2
    for split, table in stored.items():
        evaluated = workflows.evaluate(export, corpus, split=split, out=tmp_path / f"{split}.csv")
        answers = {row["id"]: row["prediction"] for row in read_csv(tmp_path / f"{split}.csv")}
        assert dict(zip(table["id"].to_pylist(), table["prediction"].to_pylist(), strict=True)) == answers
        assert sum(evaluated["turned_away"].values()) == 2
        figures = verdict["tested"][0] if split == "test" else run.checkpoint(checkpoint).as_json()
        assert [figures[key] for key in ("wf1", "gap")] == pytest.approx([evaluated[key] for key in ("wf1", "gap")])

        predicted = raysearch.load(export).predict(table["id"].to_pylist())
        nothing = dict.fromkeys(run.info.labels, np.nan)
        probabilities = [list((row["probabilities"] or nothing).values()) for row in predicted]
        np.testing.assert_allclose(probabilities, probabilities_in(table), atol=1e-4)


def test_the_audits_hear_as_evaluate_does(trained, corpus, tmp_path):
    from raysearch.audit.local import SpeechSubject

    run, checkpoint, export = trained
    spec = run.spec_of(run.trial(run.checkpoint(checkpoint).trial))
    subject = SpeechSubject("", spec, run.info.labels, run.adapter(checkpoint), lambda *_: None)
    dev = in_split(RunFolder(run.location).utterances, "dev")
    for utterance in dev:
        utterance.windows = None
    answers = [label for _, label in subject.label(dev, run.info.labels, transcripts=False)]
    workflows.evaluate(export, corpus, split="dev", out=tmp_path / "dev.csv")
    assert answers == [row["prediction"] for row in read_csv(tmp_path / "dev.csv")]


def test_windows_are_read_again_from_their_recordings_once_the_cache_is_gone(fine_tuned, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "cache"))
    assert workflows.replay(fine_tuned, 0, tmp_path / "again")["replay"]["largest_difference"] == 0


@pytest.mark.parametrize("mode", ["fixed", "balanced", "group_dro"])
def test_a_long_training_recording_counts_once(fine_tuned, tiny, spec_path, mode):
    """A recording of four like windows moves the weights as one clip does."""
    run = RunFolder.open(fine_tuned)
    changes = {"objective.mode": mode, "objective.logit_adjustment": 1, "model.lora.dropout": 0}
    spec = load_spec(spec_path, tiny("qwen2-audio") | changes | {"train.optimizer": "sgd", "train.batch_size": 64})
    utterances = [utterance for utterance in run.utterances if len(utterance.windows or ()) == 1]
    weights = []
    for copies in (1, 4):
        utterances[0].windows = utterances[0].windows[:1] * copies
        session = Session(list(utterances), run.info.labels, TorchEngine)
        session.prepare(spec)
        session.engine.load(session.first_state(spec))
        examples, position = session.train.examples, TrainerState(spec)
        cells = session.train.cells.take(examples.windows.owners)
        train_step(session.engine, spec, examples, cells, np.arange(len(examples)), position, 0.1)
        moved = session.engine.state(position.progress()).weights
        weights.append(np.concatenate([weight.flatten() for weight in moved.values()]))
    np.testing.assert_allclose(*weights, atol=1e-6)


def test_a_corpus_of_other_sounds_is_refused_with_advice_that_works(tiny, spec_path, tmp_path):
    with pytest.raises(UserError, match=r"data\.speech_only=false"):
        workflows.train(spec_path, tmp_path / "run", tiny(train__epochs=1, data__speech_only=True))
    assert workflows.train(spec_path, tmp_path / "run", tiny(train__epochs=1, data__speech_only=False))["evaluations"]


def test_the_sides_of_a_call_are_told_apart_and_can_be_labelled_by_themselves(trained, cli, tmp_path):
    first, second = speech(0), speech(5)
    left, right = np.pad(first, (0, len(second))), np.pad(second, (len(first), 0))
    recordings = {
        "call": [left, right],
        "crosstalk": [left + 0.1 * right, right + 0.1 * left],
        "panned": [left + right, 0.2 * (left + right)],
        "hum": [left + right, 0.1 * tone(100, len(left) / RATE)],
    }
    paths = [write_wav(tmp_path / f"{name}.wav", np.stack(sides, axis=1)) for name, sides in recordings.items()]
    model = raysearch.load(trained[2])
    mixed = model.predict(paths)
    assert [row["different_voices"] for row in mixed] == [True, True, False, False]
    assert "--each-channel" in mixed[0]["problem"]

    alone = model.predict([write_wav(tmp_path / f"{number}.wav", side) for number, side in enumerate((left, right))])
    sides = raysearch.load(trained[2], each_channel=True).predict(paths[0])
    assert [(row["channel"], row["problem"]) for row in sides] == [(0, None), (1, None)]
    assert [row["probabilities"] for row in sides] == [pytest.approx(row["probabilities"]) for row in alone]
    in_another_case = model.predict(tmp_path / "CALL.wav", each_channel=True)
    assert [row["channel"] for row in in_another_case] == [0, 1]
    printed = cli("predict", trained[2], paths[0], "--each-channel", "--out", tmp_path / "sides.csv").out
    assert "channel 1" in printed
    assert [row["channel"] for row in read_csv(tmp_path / "sides.csv")] == ["0", "1"]


def test_a_whole_export_keeps_to_the_training_lengths_without_raysearch(trained, tmp_path):
    run, checkpoint, _ = trained
    workflows.export(run.location, tmp_path / "whole", checkpoint=checkpoint, merge=True)
    classify = transformers.pipeline("audio-classification", str(tmp_path / "whole"), trust_remote_code=True)
    frames = []
    classify.model.encoder.conv1.register_forward_pre_hook(lambda _, inputs: frames.append(inputs[0].shape[-1]))
    found = classify(np.resize(speech(), 20 * RATE))
    assert sum(frames) == 2000 and max(frames) <= 100 * run.info.spec.data.window.longest_seconds
    assert sum(row["score"] for row in found) == pytest.approx(1)


@pytest.mark.parametrize("searched", [[1, 3], {"low": 1, "high": 3}], ids=["list", "range"])
def test_the_windows_suit_the_shortest_input_that_a_search_may_try(tiny, tmp_path, searched):
    rows = read_csv(tiny()["data.manifest"])
    for number, row in enumerate(rows):
        row["audio"] = write_wav(tmp_path / f"{number}.wav", tone(200 + number, 2.0))
    settings = tiny("classifier", model__window_seconds=3, data__manifest=str(write_csv(tmp_path / "m.csv", rows)))
    info, _ = prepare_new_run(spec_with(settings | {"space.model.window_seconds": searched}), "search", print, ignore)
    assert info.spec.data.window.longest_seconds == 1
