"""Fine-tuned trials that start from a frozen probe."""

import contextlib
import json

import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from raysearch import workflows
from raysearch.config.settings import ERM
from raysearch.corpus.folds import REFIT
from raysearch.corpus.utterances import in_split
from raysearch.errors import UserError
from raysearch.probes.cross_validation import CrossValidator
from raysearch.probes.features import pooled_features
from raysearch.runs.folder import RunFolder
from tests.support.ranks import on_ranks
from tests.support.sessions import prepared_session, spec_with, utterances_of
from tests.support.tiny_models import WORDS


def skewed(utterances):
    """In train, men show two of the emotions a quarter as often."""
    rare = [u for u in utterances if (u.split, u.gender) == ("train", "male") and u.label in WORDS[:2]]
    return [u for u in utterances if u not in rare or u in rare[::4]]


@pytest.mark.parametrize("backbone", ["composed", "classifier"])
def test_a_trial_starts_from_a_probe_of_the_train_split_under_its_own_corrections(tiny, backbone, monkeypatch):
    monkeypatch.setattr("raysearch.model.portable.speech_features.CORRECTION_SCALE", 0)
    spec = spec_with(tiny(backbone, model__linear_head="start", model__encoder_layers="all"))
    utterances = skewed(utterances_of(spec))
    session = prepared_session(spec, utterances=utterances)
    dev = in_split(utterances, "dev")
    train = in_split(utterances, "train")
    cache = session.features_of(spec, utterances)
    features = np.stack([pooled_features(cache, utterance) for utterance in dev])
    found = []
    for tau in (0, 1.5):
        corrected = spec.with_settings({"objective.logit_adjustment": tau})
        session.prepare(corrected)
        found.append(session.engine.network.eval()(session.dev.examples.batch(range(len(dev)))).detach())
        with contextlib.closing(CrossValidator(train, np.full(len(train), REFIT), WORDS, spec, cache)) as validator:
            (probe,) = validator.fit([corrected.with_settings(ERM)], refit=True)
        mean, weight, bias = (probe.buffers[f"linear_head.{name}"] for name in ("mean", "weight", "bias"))
        np.testing.assert_allclose(found[-1], log_softmax((features - mean) @ weight.T + bias, axis=1), atol=1e-4)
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
    losses = {
        folder.name: [checkpoint.dev_loss for checkpoint in RunFolder.open(folder).checkpoints_of(2)]
        for folder in folders
    }
    replayed = [row["dev_loss"] for row in workflows.replay(tmp_path / "whole 3", 2, tmp_path / "again")["evaluations"]]
    assert len(set(replayed)) == 2
    for stage in range(4):
        assert losses[f"resumed {stage}"] == losses[f"whole {stage}"] == pytest.approx(replayed, abs=1e-5)
