"""The linear heads: their fit, their place in a run, and trials that start from them."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from raysearch.launch.first_answer import heads_meanwhile
from raysearch.training.heads import make_heads
from raysearch.training.linear_head import HeadFitter, clip_features
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import raysearch
from raysearch import workflows
from raysearch.corpus.utterances import Utterance, in_split, judging
from raysearch.errors import UserError
from raysearch.launch.run_setup import started_run
from raysearch.objectives.skew import SkewSettings
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.training import linear_head
from raysearch.training.engine import TorchEngine
from raysearch.training.session import Session
from tests.support.corpus import read_csv, write_csv
from tests.support.ranks import on_ranks
from tests.support.sessions import prepared_session, spec_with, utterances_of
from tests.support.tiny_models import WORDS

CORRECTED = SkewSettings(logit_adjustment=1, target_shares="fullest")


def skewed(utterances):
    """In train, men show two of the emotions a quarter as often."""
    rare = [u for u in utterances if (u.split, u.gender) == ("train", "male") and u.label in WORDS[:2]]
    return [u for u in utterances if u not in rare or u in rare[::4]]


@pytest.fixture
def fitted(tiny, monkeypatch):
    monkeypatch.setattr(linear_head, "ITERATIONS", 200)
    spec = spec_with(tiny(model__encoder_layers="all"))
    utterances = [replace(u, speaker="") for u in skewed(utterances_of(spec))]
    cache = prepared_session(spec).features_of(spec, utterances)
    train, dev = in_split(utterances, "train"), in_split(utterances, "dev")
    return HeadFitter(cache, train, dev, WORDS, spec), train, clip_features(cache, train)


@pytest.mark.parametrize("skew", [SkewSettings(), SkewSettings(reweigh=True)])
def test_it_is_scikit_learns_logistic_regression(fitted, skew, monkeypatch):
    monkeypatch.setattr(linear_head, "DECAYS", (0.1,))
    fitter, train, features = fitted
    cell = [(u.language, u.gender) for u in train]
    weights = np.ones(len(train))
    for row, own in enumerate(train if skew.reweigh else ()):
        in_language, in_cell = (
            [u.label for u, other in zip(train, cell, strict=True) if other[:size] == cell[row][:size]]
            for size in (1, 2)
        )
        weights[row] = np.divide(*((own_.count(own.label) + 1) / (len(own_) + 4) for own_ in (in_language, in_cell)))
    scaler = StandardScaler().fit(features)
    oracle = LogisticRegression(C=1 / (2 * 0.1 * features.shape[1]), tol=1e-8, max_iter=1000)
    oracle.fit(scaler.transform(features), [u.label for u in train], sample_weight=weights)
    found = np.exp(fitter.head(skew).scores(fitter._dev_features))
    np.testing.assert_allclose(found, oracle.predict_proba(scaler.transform(fitter._dev_features)), atol=3e-3)


def test_the_corrected_head_minimises_the_adjusted_loss_and_dev_picks_its_decay(fitted, monkeypatch):
    monkeypatch.setattr(linear_head, "DECAYS", (1000.0, 0.1))  # the first leaves only the biases
    fitter, train, features = fitted
    head, counts = fitter.head(CORRECTED), np.ones((2, 2, 4))
    places = [(u.language == "en", u.gender == "male", WORDS.index(u.label)) for u in train]
    language, group, label = np.array(places, dtype=int).T
    np.add.at(counts, (language, group, label), 1)
    target = counts.max(axis=1, keepdims=True)
    offsets = np.log(counts / counts.sum(2, keepdims=True) / (target / target.sum(2, keepdims=True)))[language, group]
    standard = torch.tensor(StandardScaler().fit_transform(features))

    decay = 0.1 * features.shape[1] / len(features)

    def slope(offsets):
        weight = torch.tensor(head.weight * features.std(axis=0), requires_grad=True)
        logits = standard @ weight.T + torch.tensor(head.bias) + torch.tensor(offsets)
        (torch.nn.functional.cross_entropy(logits, torch.tensor(label)) + decay * weight.square().sum()).backward()
        return weight.grad.norm()

    assert slope(offsets) < 0.01 * slope(0 * offsets)


def test_what_tells_the_training_speakers_apart_is_discounted():
    """Each speaker shows mostly one emotion, so the voice is a shortcut that new speakers do not follow."""
    random, tokens = np.random.default_rng(0), {}

    def utterances(split, speakers, lean):
        found = []
        for speaker in range(speakers):
            voice = random.normal(0, 2, 3) @ np.random.default_rng(1).normal(size=(3, 40))
            for number in range(30):
                label = speaker % 2 if random.random() < lean else random.integers(2)
                found.append(Utterance(f"{split}{speaker}-{number}", "", WORDS[label], speaker=f"{split}{speaker}"))
                tokens[found[-1].id] = (voice + random.normal(size=40) + 0.5 * label)[None].astype(np.float32)
        return found

    train, dev = utterances("train", 8, 0.7), utterances("dev", 40, 0)
    cache = SimpleNamespace(has_spread=False, get=lambda utterance: tokens[utterance.id])

    def accuracy(train):
        fitter = HeadFitter(cache, train, dev, WORDS[:2], spec_with({}))
        answers = fitter.head(SkewSettings()).scores(fitter._dev_features).argmax(axis=1)
        return np.mean([WORDS[answer] == u.label for answer, u in zip(answers, dev, strict=True)])

    assert accuracy(train) > accuracy([replace(u, speaker="") for u in train]) + 0.01


def only_heads(settings, folder):
    """A search that was stopped at its first answer."""
    said = []
    with started_run(folder, spec_with(settings), "search") as run, heads_meanwhile(run, True, said.append, ignore):
        pass
    return RunFolder.open(folder), said


@pytest.mark.parametrize("by", ["the driver", "a worker"])
def test_a_search_that_was_killed_just_after_its_heads_makes_up_their_answers_out_of_fold(tiny, manifest, tmp_path, by):
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    rows = [row | {"label": rows[3]["label"]} if row["speaker"] == rows[0]["speaker"] else row for row in rows]
    settings = tiny(data__manifest=str(write_csv(tmp_path / "m.csv", rows)))
    run, _ = only_heads(settings, tmp_path / "run")
    whole, heads = run.out_of_fold(), run.heads()
    (tmp_path / "run/out-of-fold.parquet").unlink()
    if by == "a worker":
        make_heads(run, Session(run.utterances, run.info.labels, TorchEngine).features_of, lambda: True)
    else:
        assert only_heads(settings, tmp_path / "run")[1] == []
    assert (run.out_of_fold(), RunFolder.open(run.location).heads()) == (whole, heads)


def test_out_of_fold_no_head_has_heard_the_speaker_that_it_labels(tiny, manifest, tmp_path):
    """One speaker's labels are all wrong, which only a head that had learnt from them could repeat."""
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    liar = rows[0]["speaker"]
    rows = [row | {"label": rows[3]["label"]} if row["speaker"] == liar else row for row in rows]
    run, _ = only_heads(tiny(data__manifest=str(write_csv(tmp_path / "m.csv", rows))), tmp_path / "run")
    train = [utterance for utterance in run.utterances if utterance.split == "train"]
    pairs = list(zip(train, run.out_of_fold()["head"].to_pylist(), strict=True))
    shares = [np.mean([u.label == own for u, own in pairs if (u.speaker == liar) == lies]) for lies in (True, False)]
    assert shares[0] < 0.6 < shares[1]


@pytest.mark.parametrize("backbone", ["composed", "classifier", "wav2vec2"])
def test_a_search_that_stops_at_its_first_answer_is_confirmed_exported_and_loaded(tiny, backbone, cli, tmp_path):
    run, (said,) = only_heads(tiny(backbone, model__encoder_layers="all"), tmp_path / "run")
    assert f"head has W-F1 {run.checkpoint('head').wf1:.1f}" in said and "raysearch export" in said
    assert run.checkpoint("head").wf1 > 50 and (run.trials(), run.checkpoints()) == ([], [])
    assert "linear head, corrected" in cli("front", run.location).out
    assert "It is a linear head" in workflows.select(run.location)["reason"]
    verdict = workflows.confirm(run.location, max_gap=99, checkpoint="head")
    assert (verdict["confirmed"], verdict["erm"]["checkpoint"]) == (True, "head-plain")
    exported = workflows.export(run.location, tmp_path / "model")
    assert (exported["checkpoint"], exported["merged"]) == ("head", True)
    assert "A linear head on" in (tmp_path / "model/README.md").read_text()
    assert "Linear head, plain" in (tmp_path / workflows.report(run.location)).read_text()
    without_lm = {"model.lm": str(tmp_path / "no such model")}
    answers = raysearch.load(tmp_path / "model", overrides=without_lm).predict(
        [u.audio for u in judging(run.utterances)]
    )
    recorded = [
        {label: row[f"probability_{label}"] for label in WORDS} for row in run.dev_predictions("head").to_pylist()
    ]
    assert [row["probabilities"] for row in answers] == [pytest.approx(row, abs=1e-4) for row in recorded]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_beside_a_speech_llm_the_head_is_a_reference_that_only_its_name_takes(tiny, dtype, manifest, tmp_path):
    run, (said,) = only_heads(tiny("qwen2-audio", model__dtype=dtype, model__linear_head="start"), tmp_path / "run")
    front = workflows.front(run.location)
    assert front["front"] == [] and front["head"]["wf1"] > 50 and "--checkpoint head" in said
    assert not workflows.export(run.location, tmp_path / "model", checkpoint="head")["merged"]
    assert workflows.evaluate(tmp_path / "model", manifest, split="dev")["wf1"] == pytest.approx(front["head"]["wf1"])


def test_with_folds_its_figures_are_out_of_fold_and_its_weights_are_there(tiny, tmp_path):
    run, _ = only_heads(tiny(data__folds=3, model__encoder_layers="all"), tmp_path / "run")
    table, judged = run.dev_predictions("head"), judging(run.utterances)
    assert table["id"].to_pylist() == [u.id for u in judged] and run.checkpoint("head").weights == "refit"
    refitted = raysearch.load(run.location, checkpoint="head").predict([u.audio for u in judged])
    losses = [-np.log(row["probabilities"][u.label]) for row, u in zip(refitted, judged, strict=True)]
    assert run.checkpoint("head").wf1 > 50 and not np.allclose(losses, table["loss"], atol=0.01)


@pytest.mark.parametrize("backbone", ["composed", "classifier"])
def test_a_trial_starts_from_the_head_under_its_own_corrections(tiny, backbone, monkeypatch):
    monkeypatch.setattr("raysearch.model.portable.speech_features.CORRECTION_SCALE", 0)
    spec = spec_with(tiny(backbone, model__linear_head="start", model__encoder_layers="all"))
    utterances, found = skewed(utterances_of(spec)), []
    session = prepared_session(spec, utterances=utterances)
    splits = (in_split(utterances, name) for name in ("train", "dev"))
    fitter = HeadFitter(session.features_of(spec, utterances), *splits, WORDS, spec)
    for tau in (0, 1.5):
        session.prepare(spec.with_settings({"objective.logit_adjustment": tau}))
        found.append(session.engine.network.eval()(session.dev.examples.batch(range(101))).detach())
        expected = fitter.head(SkewSettings(logit_adjustment=tau)).scores(fitter._dev_features)
        np.testing.assert_allclose(found[-1], expected, atol=1e-4)
    assert not torch.allclose(*found, atol=0.01)


def test_a_new_run_starts_from_the_head_unless_told_and_a_stored_one_goes_on_as_it_began(tiny, tmp_path):
    settings = tiny(train__epochs=1, model__lm_layers=1)
    workflows.train(settings, tmp_path / "new")
    assert RunFolder.open(tmp_path / "new").info.spec.model.starts_from_head
    workflows.train(settings, tmp_path / "old", {"model.linear_head": "reference"})
    stored = json.loads((tmp_path / "old/run.json").read_text())
    del stored["spec"]["model"]["linear_head"]
    (tmp_path / "old/run.json").write_text(json.dumps(stored))
    for overrides in ({}, {"model.linear_head": "reference"}):
        workflows.train(settings, tmp_path / "old", overrides)
        assert RunFolder.open(tmp_path / "old").info.spec.model.linear_head is None
    with pytest.raises(UserError, match=r"model\.linear_head was not set"):
        workflows.train(settings, tmp_path / "old", {"model.linear_head": "start"})


@pytest.mark.thorough
def test_a_trial_from_the_head_is_the_same_in_every_zero_stage_when_resumed_and_when_replayed(tiny, tmp_path):
    trial = {"objective.mode": "fixed", "objective.lambda": 0.3, "objective.logit_adjustment": 1}
    settings = tiny(model__linear_head="start", model__encoder_layers="all", resources__workers_per_trial=2)
    settings |= {"search.include": [trial], "search.trials": 3, "train.epochs": 2, "train.learning_rate": 0.003}
    folders = {
        tmp_path / f"{how} {stage}": settings | {"resources.zero_stage": stage}
        for stage in range(4)
        for how in ("whole", "resumed")
    }
    on_ranks(2, "tests.training.branches:train_branches", folders, tmp_path)
    losses = {folder.name: [own.dev_loss for own in RunFolder.open(folder).checkpoints_of(2)] for folder in folders}
    replayed = [row["dev_loss"] for row in workflows.replay(tmp_path / "whole 3", 2, tmp_path / "again")["evaluations"]]
    assert len(set(replayed)) == 2
    for stage in range(4):
        assert losses[f"resumed {stage}"] == losses[f"whole {stage}"] == pytest.approx(replayed, abs=1e-5)
