"""The sampler, the board and the capacity, without a cluster."""

import asyncio

import numpy as np
import pytest

from raysearch.config.sections import Resources
from raysearch.errors import UserError
from raysearch.runs.records import TrialEnd
from raysearch.search.board import Board, Order
from raysearch.search.capacity import concurrent_trials
from raysearch.search.loggers import named_callbacks
from raysearch.search.sampler import build_study, sample
from tests.support.fake_runs import FakeRun, fixed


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
    trials = build_study(run).trials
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
    with pytest.raises(UserError, match="1 GPU, but the cluster has 8 CPU and 0 GPU"):
        concurrent_trials(nodes[:1], Resources(gpus_per_worker=1))


def test_an_order_outlives_one_death_of_its_workers_and_fails_at_the_second():
    async def story():
        board, order = Board(ranks=2), Order(trial=0, after=3)
        group = await board.add_group()
        assert await board.lease() is None  # not up yet
        await board.join(group)
        assert [await board.lease(), await board.lease()] == [group, None]
        placed = asyncio.create_task(board.place(group, order))
        for _ in range(2):
            assert await board.next_order(group, 0) == order
            await board.answer(group, 0, TrialEnd(reason="epochs"))  # rank 1 never answers
            assert not placed.done()
            await board.join(group)
        assert "died twice" in (await placed).cause
        await board.retire(group, "no torch")
        assert (await board.overview())[0] == (await board.place(group, order)).cause == "no torch"

    asyncio.run(asyncio.wait_for(story(), 10))


def test_a_logger_that_cannot_be_set_up_is_named():
    with pytest.raises(UserError, match=r"search\.callbacks\.no\.Such cannot be set up"):
        named_callbacks({"no.Such": {}})
