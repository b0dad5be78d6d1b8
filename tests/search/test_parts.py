"""The sampler and the capacity, without a cluster."""

import numpy as np
import pytest

from raysearch import workflows
from raysearch.config.sections import Resources
from raysearch.config.settings import identity
from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
from raysearch.runs.probes import SecondStage
from raysearch.runs.records import TrialEnd
from raysearch.search.exports.tune_loggers import named_callbacks
from raysearch.search.policy.capacity import concurrent_trials
from raysearch.search.policy.orders import Order
from raysearch.search.policy.sampler import MAX_HISTORY, Sampler, build_study
from raysearch.search.policy.search_state import SearchState
from raysearch.search.policy.trial_queue import TrialQueue
from tests.support.fake_runs import SEARCHED_PROBES, FakeRun, fixed


def sample(run, number):
    return Sampler(SearchState.of_run(run)).sample(number)


def test_a_key_is_sampled_only_in_the_mode_that_uses_it(tmp_path):
    run = FakeRun(tmp_path, size=32).run
    drawn = [sample(run, number) for number in range(5, 25)]
    names = {(s["objective.mode"], *sorted(key.partition(".")[2] for key in s)) for s in drawn}
    assert names == {
        ("fixed", "lambda", "mode", "power"),
        ("adaptive", "epsilon", "lambda_max", "mode", "power", "step_size"),
    }
    assert sample(run, 5) == drawn[0] != drawn[1]


def test_optuna_is_told_a_trials_best_checkpoint_and_collapse_as_a_constraint(run):
    trials = build_study(SearchState.of_run(run), range(5)).trials
    best = run.checkpoint("t002-e02")
    assert trials[2].values == [best.wf1, best.avg_gap]
    assert trials[2].constraints["collapse"] < 0 < trials[3].constraints["collapse"]
    assert trials[4].state.name == "RUNNING"


def test_tpe_moves_away_from_settings_that_collapse_although_they_have_no_gap(tmp_path):
    fake = FakeRun(tmp_path, size=320, settings={"objective.mode": "fixed", "objective.power": 2})
    fake.add_trial([(0.6, 0.9)])
    fake.add_trial([(0.5, 0.8)])
    for value in np.geomspace(0.03, 3, 16).tolist():
        fake.add_trial([(0.7, 0.8) if value < 0.3 else (0, 0)], fixed(value))
    assert np.mean([sample(fake.run, number)["objective.lambda"] < 0.3 for number in range(18, 38)]) >= 0.9


def test_concurrency_is_what_the_nodes_hold():
    nodes = [{"CPU": 8}, {"CPU": 16, "GPU": 4}, {"CPU": 5, "GPU": 4}]
    assert concurrent_trials(nodes, Resources()) == 8
    assert concurrent_trials(nodes, Resources(workers_per_trial=3, cpus_per_worker=2)) == 2
    assert concurrent_trials(nodes, Resources(gpus_per_worker=0, max_concurrent_trials=20)) == 20
    with pytest.raises(UserError, match=r"1 GPU.* 8 CPU.* 0 GPU"):
        concurrent_trials(nodes[:1], Resources(gpus_per_worker=1))


def test_fractions_of_a_gpu_hold_several_one_worker_trials():
    nodes = [{"CPU": 16, "GPU": 2}]
    assert [concurrent_trials(nodes, Resources(gpus_per_worker=share)) for share in (0.2, 0.4, 0.5)] == [10, 4, 4]
    with pytest.raises(ValueError, match=r"gpus_per_worker.*workers_per_trial"):
        Resources(gpus_per_worker=0.5, workers_per_trial=2)


def test_a_long_search_forgets_its_worst_old_trials_and_keeps_its_best(tmp_path):
    fake = FakeRun(tmp_path, size=160)
    for number in range(MAX_HISTORY + 30):
        fake.add_trial([(1, 1) if number == 3 else (0, 0) if number == 4 else (0.6, 0.8)], fixed(0.1 + number / 100))
    sampler = Sampler(SearchState.of_run(fake.run))
    sampler.sample(MAX_HISTORY + 30)
    assert (len(sampler._history), 3 in sampler._history, 4 in sampler._history) == (MAX_HISTORY, True, False)


def test_a_logger_that_cannot_be_set_up_is_named():
    with pytest.raises(UserError, match=r"search\.callbacks\.no\.Such"):
        named_callbacks({"no.Such": {}})


@pytest.mark.parametrize(
    ("settings", "trials"),
    [
        ({"objective.mode": "balanced"}, 3),
        ({"objective.mode": "balanced", "space.model.lora.r": {"low": 1, "high": 5}}, 12),
        ({"space.objective.mode": ["balanced", "fixed"]}, 12),
    ],
)
def test_no_two_trials_have_the_same_settings_and_a_small_space_ends_the_search(tmp_path, settings, trials):
    run = FakeRun(tmp_path, size=32, settings=settings).run
    trial_queue = TrialQueue(run, [])
    while order := trial_queue.next_order():
        trial_queue.end(order.trial, TrialEnd(reason="epochs"))
    assert len({identity(run.info.spec, trial.settings) for trial in run.trials()}) == len(run.trials()) == trials
    assert workflows.status(tmp_path)["state"] == "finished"


def test_a_spec_with_a_warm_start_still_runs(tmp_path):
    FakeRun(tmp_path, size=32, settings={"search.warm_start": "runs/gone"})
    run = RunFolder.open(tmp_path)
    assert "search.warm_start" not in run.info.spec.values()
    assert TrialQueue(run, []).next_order() == Order(0, 0)


def test_one_slot_fits_the_probes_while_others_encode_and_the_trials_wait(tmp_path):
    run = FakeRun(tmp_path, size=32, settings=SEARCHED_PROBES, has_second_stage=False).run
    trial_queue = TrialQueue(run, [])
    assert [trial_queue.next_order().task for _ in range(2)] == ["probes", "encode"]
    trial_queue.end_probe_order("encode")
    assert trial_queue.next_order() is None
    trial_queue.probes.postpone("probes")
    assert trial_queue.next_order().task == "probes"
    run.probes.write_second_stage(SecondStage(settings=[fixed(0.123)], is_exhausted=True))
    trial_queue.end_probe_order("probes")
    assert [trial_queue.next_order().task for _ in range(3)] == ["train"] * 3
    assert run.trial(2).settings == fixed(0.123)
