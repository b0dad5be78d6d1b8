"""Every trial of a search is another model, and has plain training to be compared with."""

import pytest

from raysearch import workflows
from raysearch.config.loading import load_spec
from raysearch.config.plan import Plan
from raysearch.config.settings import training_of
from raysearch.config.unused_keys import idle_keys
from raysearch.errors import UserError
from raysearch.launch.run_setup import prepare_new_run, started_run
from raysearch.progress import ignore
from raysearch.results.front import Front
from raysearch.results.wording import settings_text
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import TrialEnd
from raysearch.search.policy.trial_queue import TrialQueue
from tests.support.fake_runs import FakeRun

GRID = {f"space.objective.{key}": None for key in ("epsilon", "lambda_max", "step_size")} | {
    "search.trials": 7,
    "search.sampler": "grid",
}
RATES = {"space.train.learning_rate": {"low": 1e-4, "high": 1e-2, "log": True}, "space.model.lora.r": [4, 8]}


def work_through(folder, template, slots=1, diverges=lambda trial: False):
    run = RunFolder.open(folder)
    trial_queue, running = TrialQueue(run, []), []
    while True:
        while len(running) < slots and (order := trial_queue.next_order()):
            running.append(order.trial)
        if not running:
            return run.trials()
        if diverges(run.trial(number := running.pop(0))):
            trial_queue.end(number, TrialEnd(reason="diverged", cause="It did."))
        else:
            trial_queue.goes_on_after(template.model_copy(update={"trial": number, "stop": "epochs"}))


@pytest.mark.parametrize("slots", [1, 3, 20])
@pytest.mark.parametrize(
    "settings",
    [
        RATES | {"search.trials": 9},
        RATES | {"search.trials": 10},
        {"search.trials": 6, "search.include": [{"objective.mode": "balanced", "train.epochs": 9}]},
        {"objective.mode": "balanced", "space.model.lora.r": [1, 2, 3], "search.trials": 7},
        {"objective.mode": "fixed", "objective.lambda": 1, "space.model.lora.r": [1, 2, 3]} | GRID,
    ],
)
def test_erm_is_trained_with_the_model_and_the_training_of_every_setting(run, tmp_path, settings, slots):
    FakeRun(tmp_path / "new", size=32, settings=settings)
    trials = work_through(tmp_path / "new", run.checkpoint("t000-e01"), slots)
    plain = [training_of(trial.settings) for trial in trials if trial.role == "erm"]
    assert len(trials) == settings["search.trials"] and len(plain) > 1
    assert all(training_of(trial.settings) in plain for trial in trials)


def test_a_setting_that_left_no_checkpoint_needs_no_erm(run, tmp_path):
    FakeRun(tmp_path / "new", size=32, settings={"search.include": [{"train.learning_rate": 1e30}]})
    trials = work_through(tmp_path / "new", run.checkpoint("t000-e01"), diverges=lambda trial: trial.number == 2)
    assert [trial.number for trial in trials if training_of(trial.settings)] == [2]


def test_the_best_tuned_erm_is_the_reference_and_says_how_it_was_tuned(tmp_path):
    fake = FakeRun(tmp_path, size=320, settings=RATES)
    fake.add_trial([(0.5, 0.6)])
    fake.add_trial([(0.8, 0.9)], {"objective.mode": "fixed", "objective.lambda": 0, "model.lora.r": 8})
    assert settings_text(Front.of_run(fake.run).reference("erm")) == "ERM, lora.r 8"


def test_a_list_that_leaves_no_room_for_erm_says_so():
    listed = {"search.include": [{"model.lora.r": 4}]}
    assert "raise search.trials to 4" in Plan(load_spec("cpu", listed | {"search.trials": 3})).notes()[0]
    assert Plan(load_spec("cpu", listed | {"search.trials": 4})).notes() == []


def test_set_pins_a_key_against_the_listed_settings_too():
    include = [{"objective.mode": "balanced", "objective.logit_adjustment": 1.5}]
    spec = load_spec({"search.include": include}, ["objective.logit_adjustment=0.7"])
    listed = [spec.with_settings(changes).objective.logit_adjustment for changes in Plan(spec).listed]
    assert listed[:2] == [0, 0] and set(listed[2:]) == {0.7}
    pinned = load_spec("recommended-cpu", ["objective.logit_adjustment=0.7"])
    assert "objective.logit_adjustment" not in pinned.space.keys() | pinned.probes.space.keys()
    both = load_spec("cpu", ["train.epochs=2", "search.include=[{train.epochs: 3}]"])
    assert both.search.include == [{"train.epochs": 3}]


@pytest.mark.parametrize(
    ("spec", "key"),
    [
        ({"space.objective.lambda": [0.1, 1]}, "objective.lambda"),
        ({"model.backbone": "classifier", "space.model.lm_layers": [1, 2]}, "model.lm_layers"),
        ({"model.backbone": "classifier", "space.model.lora.r": [1, 2]}, "model.lora.r"),
        ({"model.backbone": "voxtral", "space.model.audio_tokens": [1, 2]}, "model.audio_tokens"),
        ({"space.model.max_transcript_tokens": [8, 16]}, "model.max_transcript_tokens"),
        ({"space.objective.target_shares": ["pooled", "fullest"]}, "objective.target_shares"),
        ({"objective.mode": "fixed", "objective.lambda": 0, "space.objective.power": [1, 2]}, "objective.power"),
        ({"data.folds": 3, "space.train.patience": [1, 2]}, "train.patience"),
    ],
)
def test_a_searched_key_that_cannot_act_is_refused_by_its_name(tmp_path, spec, key):
    for start in (lambda: workflows.plan(spec), lambda: workflows.search(spec, tmp_path / "run")):
        with pytest.raises(UserError, match=f"--set space.{key}=null"):
            start()
    assert not (tmp_path / "run").exists()


def test_a_key_may_act_in_some_trials_only_and_a_pin_takes_with_it_what_it_makes_idle():
    assert not idle_keys(
        load_spec({"space": {"model.backbone": ["classifier", "composed"], "model.lm_layers": [1, 2]}})
    )
    assert list(load_spec("cpu", ["objective.mode=fixed"]).space) == ["objective.power", "objective.lambda"]
    asked = load_spec("cpu", ["objective.mode=fixed", "space.objective.epsilon=[0.1, 0.2]"])
    assert idle_keys(asked) == ["objective.epsilon"]


@pytest.mark.parametrize("is_even", [True, False])
def test_on_even_class_shares_settings_that_differ_in_their_corrections_are_one(run, tmp_path, is_even):
    def to_train(utterances):
        for utterance in utterances[32 + (not is_even) :]:
            utterance.split = "train"

    settings = {"space.objective.mode": ["balanced"], "space.objective.logit_adjustment": {"low": 0.5, "high": 2}}
    listed = [{"objective.mode": "fixed", "objective.lambda": 0, "objective.reweigh": True}]
    fake = FakeRun(tmp_path / "new", size=32, settings=settings | {"search.include": listed}, edit=to_train)
    trials = work_through(tmp_path / "new", run.checkpoint("t000-e01"))
    assert (len(trials), bool(fake.run.plan.notes())) == (3 if is_even else 12, is_even)
    assert workflows.status(tmp_path / "new")["state"] == "finished"
    assert ("objective.logit_adjustment" in trials[-1].settings) != is_even


def test_a_stored_run_with_idle_keys_and_an_unpinned_list_resumes_with_its_command(tiny, tmp_path):
    text = {"space": load_spec("cpu").model_dump()["space"], "search.include": [{"objective.mode": "balanced"}]}
    asked, unpinned = load_spec(text, tiny(objective__mode="fixed")), load_spec(text, tiny())
    space = {key: span for key, span in unpinned.space.items() if key != "objective.mode"}
    stored = unpinned.with_settings({"objective.mode": "fixed", "space": space})
    RunFolder(tmp_path).create(*prepare_new_run(stored, "search", print, ignore))
    with started_run(tmp_path, asked, "search") as run:
        assert idle_keys(run.info.spec) and run.info.spec.search.include and not asked.search.include
    other = asked.with_settings({"search.include": [{"objective.mode": "group_dro"}]})
    with pytest.raises(UserError, match="other settings"), started_run(tmp_path, other, "search"):
        pass
