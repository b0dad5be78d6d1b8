"""Logit adjustment, reweighing and the weight average, against their formulas."""

import numpy as np
import pytest
import safetensors.torch
import torch

from raysearch import workflows
from raysearch.config.plan import Plan
from raysearch.config.settings import ERM, role_of
from raysearch.corpus.label_skew import label_skew
from raysearch.corpus.utterances import Utterance
from raysearch.errors import UserError
from raysearch.objectives.skew import SkewSettings
from raysearch.runs.folder import RunFolder
from tests.support.corpus import read_csv, write_csv
from tests.support.sessions import spec_with

COUNTS = np.array([[[39, 39], [39, 3], [0, 5]]])  # men's second label is thinned; five have no gender


def test_offsets_and_weights_follow_the_training_counts_plus_one():
    cells = np.array([[40 / 80, 40 / 80], [40 / 44, 4 / 44]])
    for target, shares in (("pooled", [79 / 127, 48 / 127]), ("fullest", [0.5, 0.5])):
        skew = SkewSettings(logit_adjustment=1.5, reweigh=True, target_shares=target)
        np.testing.assert_allclose(skew.logit_offsets(COUNTS)[0], [*1.5 * np.log(cells / shares), [0, 0]], atol=1e-12)
        np.testing.assert_allclose(skew.label_weights(COUNTS)[0], [*shares / cells, [1, 1]])
    assert not SkewSettings().logit_offsets(COUNTS).any() and (SkewSettings().label_weights(COUNTS) == 1).all()


def test_with_no_skew_neither_target_moves_a_logit_however_rare_a_label_or_a_group_is():
    counts = np.array([[[9000, 1000], [900, 100], [0, 0]]])
    for target in ("pooled", "fullest"):
        assert np.abs(SkewSettings(logit_adjustment=1, target_shares=target).logit_offsets(counts)).max() < 0.01


def test_the_adapter_is_the_corrected_average_and_training_goes_on_from_the_raw_weights(
    tiny, spec_path, manifest, tmp_path
):
    def train(name, **settings):
        rows = workflows.train(spec_path, tmp_path / name, tiny(train__epochs=1, objective__mode="fixed", **settings))
        run = RunFolder(tmp_path / name)
        adapters = (run.adapter(row["checkpoint"])["adapter_model.safetensors"] for row in rows["evaluations"])
        return rows["evaluations"], [
            torch.cat([w.flatten() for _, w in sorted(safetensors.torch.load(a).items())]) for a in adapters
        ]

    raw, steps = train("raw", train__eval_every=1, train__patience=None)
    averaged, (_, _, last) = train("averaged", train__eval_every=2, train__weight_average="0.5 Epochs")
    decay = 1 - 1 / 2.5  # an epoch has five steps
    expected = sum((1 - decay) * decay ** (4 - step) * step_weights for step, step_weights in enumerate(steps)) / (
        1 - decay**5
    )
    torch.testing.assert_close(last, expected)
    assert (averaged[-1]["train_loss"], averaged[-1]["weights"], raw[-1]["weights"]) == (
        raw[-1]["train_loss"],
        "average",
        "trained",
    )
    workflows.evaluate(tmp_path / "averaged", manifest, checkpoint="t000-e03", split="dev", out=tmp_path / "again.csv")
    again = np.mean([float(row["loss"]) for row in read_csv(tmp_path / "again.csv")])
    assert again == pytest.approx(averaged[-1]["dev_loss"], abs=1e-5) != raw[-1]["dev_loss"]


@pytest.mark.parametrize("value", [1, 2, -0.1, "0 epochs", "long", "2 steps"])
def test_an_average_is_a_decay_or_a_span(value):
    with pytest.raises(UserError, match=r"train\.weight_average"):
        spec_with({"train.weight_average": value})


def test_erm_gets_every_average_and_no_correction():
    spec = spec_with({"objective.logit_adjustment": 1, "objective.reweigh": True, "train.weight_average": 0.9})
    spec = spec.with_settings({"space": {"train.weight_average": [0.9, "2 epochs"]}, "search.sampler": "grid"})
    trials = [(role_of(spec, changes), spec.with_settings(changes)) for changes in Plan(spec).listed]
    trials = [(role, trial_spec) for role, trial_spec in trials if role]
    assert [(role, trial_spec.train.weight_average) for role, trial_spec in trials] == [
        ("erm", 0.9),
        ("paper", 0.9),
        ("erm", "2 epochs"),
    ]
    assert [trial_spec.new_objective().in_force() for _, trial_spec in trials] == [[]] * 3
    assert role_of(spec, ERM) is None


def test_check_says_how_far_the_group_gives_the_emotion_away(cli, manifest, tmp_path):
    from scipy.stats.contingency import association

    table = {("female", "joy"): 50, ("female", "anger"): 40, ("male", "joy"): 5, ("male", "anger"): 45}
    train = [Utterance("", "", label, gender, split="train") for (gender, label), n in table.items() for _ in range(n)]
    skew = label_skew(train, spec_with({}).data)
    assert skew.cramers_v == pytest.approx(association([[50, 40], [5, 45]])) and skew.is_notable
    assert "says little about the emotion" in cli("check", manifest).out
    rows = [row | {"audio": manifest.parent / row["audio"]} for row in read_csv(manifest)]
    rows = [row | {"gender": "female" if row["label"] == rows[0]["label"] else "male"} for row in rows]
    assert "objective.logit_adjustment" in cli("check", write_csv(tmp_path / "skewed.csv", rows)).out
