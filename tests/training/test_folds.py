"""Cross-validation, with the real trial queue and real training, in one process."""

from collections import Counter

import numpy as np
import pytest
from sklearn.metrics import f1_score

from raysearch import workflows
from raysearch.config.sections import Data
from raysearch.corpus.folds import REFIT, SCORED, assign_folds, splits_for_fold
from raysearch.corpus.utterances import Utterance, cells_of, in_split
from raysearch.errors import UserError
from raysearch.fairness.loss_gap import loss_gap
from raysearch.launch.run_setup import started_run
from raysearch.results import wording
from raysearch.runs.folder import RunFolder
from raysearch.runs.folds import FoldRun, folds_of
from raysearch.runs.probes import SecondStage
from raysearch.search.policy.cross_validation import CrossValidation
from raysearch.training.engine import TorchEngine
from raysearch.training.runner import TrialRunner
from raysearch.training.session import Session
from tests.support.sessions import spec_with

HOPELESS = {"objective.mode": "balanced", "train.learning_rate": 1e-9}


def work_through(run, at_most=None):
    """As one slot would. Returns the names of its orders to train."""
    trial_queue, names = CrossValidation(run, run.unfinished_trials()), []
    session = Session(run.utterances, run.info.labels, TorchEngine)
    while len(names) != at_most and (order := trial_queue.next_order()):
        if order.task == "probes":  # it fits none, so that the choice is a trial, which needs a refit
            run.probes.write_second_stage(SecondStage())
            trial_queue.end_probe_order(order.task)
            continue
        names.append(order.name)
        runner = TrialRunner(session, FoldRun(run, order.fold))
        if end := runner.train(
            order.trial, order.after, lambda made, fold=order.fold: trial_queue.goes_on_after(made, fold)
        ):
            trial_queue.end(order.trial, end, order.fold)
    return names


@pytest.fixture(scope="module")
def searched(tiny, tmp_path_factory):
    """It is interrupted in the middle of its second setting."""
    include = [HOPELESS, {"train.learning_rate": 1e30}, {"objective.mode": "balanced"}]
    settings = tiny(data__folds=3, search__trials=5, search__include=include, search__early_stopping=True)
    with started_run(tmp_path_factory.mktemp("folds"), spec_with(settings), "search") as run:
        names = work_through(run, 4) + work_through(RunFolder.open(run.location))
    return RunFolder.open(run.location), names


def test_each_fold_is_trained_once_and_a_hopeless_setting_stops_after_its_first(searched):
    run, names = searched
    whole = [f"t{trial:03d}-f{fold:02d}" for trial in (0, 1, 4) for fold in (1, 2, 3)]
    assert [name for name in names if "refit" not in name] == [*whole[:6], "t002-f01", "t003-f01", *whole[6:]]
    ends = run.trial_ends()
    assert [ends[trial].reason for trial in range(5)] == ["epochs", "epochs", "collapsed", "diverged", "epochs"]
    assert ends[3].cause.startswith("In fold 1: ") and workflows.status(run.location)["state"] == "finished"


def test_no_speaker_is_on_both_sides_of_a_fold_and_the_test_split_is_in_none(searched):
    scored = Counter()
    for fold in folds_of(searched[0]):
        train, steering, scored_speakers = (
            {u.speaker for u in in_split(fold.utterances, s)} for s in ("train", "dev", SCORED)
        )
        assert scored_speakers and steering and scored_speakers.isdisjoint(train | steering)
        assert not any(speaker.startswith("test") for speaker in train | steering | scored_speakers)
        scored.update(utterance.id for utterance in in_split(fold.utterances, SCORED))
    assert list(scored.values()) == [1] * (67 + 101)


def test_the_figures_are_scikit_learns_on_the_folds_own_predictions(searched):
    run = searched[0]
    rows = [row for fold in folds_of(run) for row in fold.fold_predictions("t004-e03").to_pylist()]
    by_language = [
        f1_score(
            *zip(*((r["label"], r["prediction"]) for r in rows if r["language"] == code), strict=True),
            average="weighted",
        )
        for code in ("de", "en")
    ]
    assert run.checkpoint("t004-e03").wf1 == pytest.approx(100 * np.mean(by_language))
    erm = workflows.front(run.location)["erm"]
    assert sum(group["utterances"] for group in erm["harm"]["groups"].values()) == len(rows) == 168


def test_the_multiplier_follows_the_steering_utterances_and_not_the_fold(searched):
    for fold in folds_of(searched[0]):
        cells = cells_of(in_split(fold.utterances, "dev"), Data())
        losses = fold.dev_predictions("t001-e01")["loss"].to_numpy()
        assert fold.checkpoint("t001-e02").lambda_ == pytest.approx(
            loss_gap(cells.sums(losses), cells.sums()) - 0.02, abs=1e-5
        )


def test_a_fold_on_a_used_worker_equals_its_replay(searched, tmp_path):
    again = workflows.replay(searched[0].location, 4, tmp_path, fold=2)
    assert [row["dev_loss"] for row in again["evaluations"]] == [
        c.dev_loss for c in FoldRun(searched[0], 2).checkpoints_of(4)
    ]
    with pytest.raises(UserError, match="--fold from 1 to 3"):
        workflows.replay(searched[0].location, 4, tmp_path / "other")


def test_the_refit_is_what_is_confirmed_and_exported(searched, manifest, tmp_path):
    run, names = searched
    refit = FoldRun(run, REFIT)
    assert "t000-refit" in names and {u.id for u in refit.utterances} == {u.id for u in run.utterances if u.fold}
    assert workflows.select(run.location)["checkpoint"] in {checkpoint.name for checkpoint in refit.checkpoints()}
    verdict = workflows.confirm(run.location, max_gap=99, checkpoint="t004-e03")
    assert workflows.export(run.location, tmp_path / "model")["checkpoint"] == "t004-e03"
    weights = "adapter_model.safetensors"
    assert (tmp_path / "model" / weights).read_bytes() == FoldRun(run, REFIT).adapter("t004-e03")[weights]
    assert workflows.evaluate(tmp_path / "model", manifest)["wf1"] == verdict["tested"][0]["wf1"]
    assert wording.REFIT in (tmp_path / "model/README.md").read_text()
    assert wording.FOLDS in (run.store.local / workflows.report(run.location)).read_text()


def speakers(count):
    return [
        Utterance(
            f"{n}-{k}", "", "ab"[k % 2], ("female", "male")[n % 2], "en", f"s{n}", "train", "", {"session": f"{n // 2}"}
        )
        for n in range(count)
        for k in range(20)
    ]


@pytest.mark.parametrize(("folds", "count", "size"), [(5, 5, 2), ("speaker", 10, 1), ("Session", 5, 2)])
def test_folds_are_drawn_or_follow_a_column_and_both_genders_always_steer(folds, count, size):
    utterances, data = speakers(10), Data(folds=folds)
    assign_folds(utterances, data)
    for fold in range(1, count + 1):
        split = splits_for_fold(utterances, fold, data)
        scored = in_split(split, SCORED)
        assert len({u.speaker for u in scored}) == len({u.gender for u in scored}) == size
        assert len({u.gender for u in in_split(split, "dev")}) == 2


def test_folds_that_cannot_be_made_name_the_cause():
    with pytest.raises(UserError, match=r"data\.folds.* 5.* 4 speakers"):
        assign_folds(speakers(4), Data(folds=5))
    with pytest.raises(UserError, match=r"data\.folds.*speaker.* 1 .* x\."):
        assign_folds([*speakers(4), Utterance("x", "", "a", split="train")], Data(folds=2))
    with pytest.raises(UserError, match=r"data\.folds.* 1\b"):
        spec_with({"data.folds": 1})
    with pytest.raises(UserError, match=r"data\.folds.*train\.eval_every"):
        spec_with({"data.folds": 2, "train.eval_every": 5})


@pytest.mark.parametrize("fold", [REFIT, 1, 2, 3])
def test_a_train_group_is_all_that_any_fold_trains_on_and_both_groups_judge(tiny, tmp_path, fold):
    with started_run(tmp_path, spec_with(tiny(data__folds=3, data__train_group="Female")), "search") as run:
        utterances = FoldRun(run, fold).utterances
    genders = {split: {u.gender for u in in_split(utterances, split)} for split in ("train", "dev", SCORED)}
    assert (genders["train"], genders["dev"]) == ({"female"}, {"female", "male"})
    assert fold == REFIT or genders[SCORED] == {"female", "male"}


def test_a_train_group_needs_two_folds_and_a_run_that_mixed_the_groups_trains_no_more(tiny, tmp_path):
    settings = tiny(data__folds=3, data__train_group="female")
    with (
        pytest.raises(UserError, match=r"data\.train_group.*data\.folds"),
        started_run(tmp_path, spec_with(settings | {"data.folds": "gender"}), "search"),
    ):
        pass
    with started_run(tmp_path, spec_with(settings), "search") as run:
        stored = run.store.read_json("run.json")
    del stored["mixed_groups"]  # as an earlier release wrote it
    run.store.write_json("run.json", stored)
    assert workflows.status(tmp_path)["done"] == 0
    with (
        pytest.raises(UserError, match=r"release.*data\.train_group"),
        started_run(tmp_path, spec_with(settings), "search"),
    ):
        pass
