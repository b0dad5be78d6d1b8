"""Trials that take over each other's stretches, or are cut short, end as if each had run alone."""

import threading

import pytest

from raysearch.launch.run_setup import prepare_new_run
from raysearch.progress import ignore
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import Trial, TrialEnd
from raysearch.search.policy.retention import Retention
from raysearch.training.engine import TorchEngine
from raysearch.training.runner import TrialRunner
from raysearch.training.session import Session
from tests.support.sessions import spec_with

ADAPTIVE = {"objective.mode": "adaptive", "objective.epsilon": 0.0, "objective.step_size": 0.2}
LISTED = [
    ADAPTIVE | {"objective.lambda_max": 5},  # 2
    ADAPTIVE | {"objective.lambda_max": 6},  # 3: neither cap is ever reached
    ADAPTIVE | {"objective.lambda_max": 0.001},  # 4: at its cap from the second epoch
    ADAPTIVE | {"objective.lambda_max": 5, "objective.power": 1},  # 5
    ADAPTIVE | {"objective.epsilon": 9, "objective.power": 1},  # 6: lambda never leaves 0
    ADAPTIVE | {"objective.epsilon": 9, "train.epochs": 4},  # 7: and it goes on after ERM's end
    ADAPTIVE | {"train.seed": 1},  # 8
    {"objective.mode": "fixed", "objective.lambda": 0.2},  # 9
    {"objective.mode": "group_dro", "objective.dro_step_size": 0.5, "train.epochs": 1},  # 10
    {"objective.mode": "group_dro", "objective.dro_step_size": 0.5, "train.epochs": 2},  # 11
    {"train.schedule": "linear", "train.epochs": 1},  # 12
    {"train.schedule": "linear", "train.epochs": 2},  # 13: its rate falls more slowly
    ADAPTIVE | {"objective.logit_adjustment": 1, "train.weight_average": 0.8},  # 14: nothing of ERM's is its own
    ADAPTIVE | {"objective.logit_adjustment": 1, "train.weight_average": 0.8, "objective.power": 1},  # 15
]
TIMES = {"seconds", "dev_seconds", "recorded", "shared_from"}


def started(folder, settings, on_progress=ignore):
    spec, run = spec_with(settings | {"space": {}, "search.trials": 2 + len(LISTED)}), RunFolder(folder)
    run.create(*prepare_new_run(spec.with_settings({"space": {}}), "search", print, ignore))
    for number, trial_settings in enumerate(run.plan.listed[: 2 + len(LISTED)]):
        run.add_trial(
            Trial(number=number, settings=trial_settings, resources=spec.resources, role="erm" if number == 0 else None)
        )
    return run, TrialRunner(Session(run.utterances, run.info.labels, TorchEngine), run, on_progress, "worker")


def figures(checkpoints):
    return [checkpoint.model_dump(exclude=TIMES) for checkpoint in checkpoints]


def test_sharing_changes_no_figure_and_no_weight_and_leaves_no_state(tiny, tmp_path):
    runs = []
    for share in (True, False):
        settings = tiny(search__include=LISTED, search__share=share, search__prune=False)
        run, runner = started(tmp_path / str(share), settings)
        for trial in run.trials():
            assert runner.train(trial.number, 0, lambda checkpoint: True) is None
            run.end_trial(trial.number, TrialEnd(reason="epochs"))
            Retention(run).drop_spare_weights()
        assert not list(run.store.local.rglob("state.safetensors"))
        runs.append(run)
    on, off = runs
    assert figures(on.checkpoints()) == figures(off.checkpoints())
    for name in (checkpoint.name for checkpoint in on.checkpoints()):
        assert (on.adapter(name), on.dev_predictions(name)) == (off.adapter(name), off.dev_predictions(name))
    shared = [[sum(bool(c.shared_from) for c in run.checkpoints_of(n)) for n in range(16)] for run in runs]
    assert shared == [[0, 1, 1, 3, 1, 1, 3, 3, 0, 0, 0, 1, 0, 0, 0, 1], [0] * 16]


def test_a_long_epoch_saves_on_the_way_and_goes_on_from_there(tiny, tmp_path):
    steps = []

    def on_progress(task, done, total):
        if task == "Training":
            steps.append(done)
            if len(steps) == 9:
                raise KeyboardInterrupt

    run, runner = started(
        tmp_path / "cut", tiny(resources__checkpoint_minutes=1e-9, train__weight_average=0.8), on_progress
    )
    with pytest.raises(KeyboardInterrupt):
        runner.train(1, 0, lambda checkpoint: True)
    runner.train(1, 0, lambda checkpoint: True)
    assert steps == [*range(1, 10), *range(9, 16)]  # an epoch has five steps
    whole, runner = started(tmp_path / "whole", tiny(train__weight_average=0.8))
    runner.train(1, 0, lambda checkpoint: True)
    assert figures(run.checkpoints()) == figures(whole.checkpoints())
    assert run.progress(1) is None


def test_training_goes_on_while_a_checkpoint_is_saved_and_none_follows_a_stop(tiny, tmp_path):
    went_on = threading.Event()
    run, runner = started(
        tmp_path, tiny(), lambda task, done, total: (task, done) == ("Training", 10) and went_on.set()
    )
    runner.train(0, 0, lambda checkpoint: not went_on.wait(60))
    assert went_on.is_set() and [checkpoint.name for checkpoint in run.checkpoints()] == ["t000-e01"]
