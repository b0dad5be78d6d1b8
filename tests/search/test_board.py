import asyncio
import functools

from raysearch.runs.records import TrialEnd
from raysearch.search.runtime.board import MAX_DEATHS, Board, Order


def story(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 10))

    return run


async def start(board, slot, node="a", live=("a", "b")):
    """A launch of two ranks, and the orders that they will get."""
    launch = await board.launch(slot, live)
    return launch, asyncio.gather(*(board.next_order(launch, rank, node, f"actor {rank}") for rank in (0, 1)))


async def is_waiting(task):
    await asyncio.sleep(0.01)
    return not task.done()


@story
async def test_a_trial_outlives_deaths_of_its_workers_until_too_many_come_at_one_place():
    board = Board(ranks=2)
    await board.submit(7, 3)
    result = asyncio.create_task(board.result(7, 3))
    for _ in range(MAX_DEATHS):
        assert await (await start(board, 0))[1] == [Order(7, 3)] * 2
        assert await is_waiting(result)
    await board.launch(0, ["a"])
    assert "its workers died" in (await result).cause


@story
async def test_a_lost_node_never_fails_a_trial_and_other_workers_go_on_from_its_last_checkpoint(run):
    board, first = Board(ranks=2), run.checkpoint("t002-e01")
    await board.submit(2, 0)
    launch, orders = await start(board, 0)
    await orders
    verdict = asyncio.create_task(board.answer(launch, first))
    assert await board.result(2, 0) == first
    assert await is_waiting(verdict)  # the scheduler has not decided yet
    result = asyncio.create_task(board.result(2, 1))
    assert await verdict
    for slot in range(1, MAX_DEATHS + 2):
        assert await board.sweep(["b"], 60) == ["actor 0", "actor 1"]
        assert not await board.report(launch, ("Training", 1, 2))
        launch, orders = await start(board, slot)
        assert await orders == [Order(2, 1)] * 2
    assert await is_waiting(result)
    await board.close()
    assert await result is None


@story
async def test_silent_workers_are_ended_and_their_claims_lapse():
    board = Board(ranks=2)
    await board.submit(0, 0)
    hung, orders = await start(board, 0)
    await orders
    idle, orders = await start(board, 1, "b")
    assert [await board.claim(launch, 0, "shard") for launch in (hung, idle)] == [True, False]
    assert await is_waiting(orders) and await board.sweep(["a", "b"], 60) == []
    assert len(await board.sweep(["a", "b"], 0.001)) == 2
    assert await orders == [Order(0, 0)] * 2
    assert await board.claim(idle, 0, "shard")
    await board.answer(hung, TrialEnd(reason="failed", cause="too late"))
    await board.answer(idle, TrialEnd(reason="diverged", cause="heard"))
    assert (await board.result(0, 0)).cause == "heard"


@story
async def test_a_released_trial_is_told_to_stop(run):
    board = Board(ranks=2)
    await board.submit(2, 0)
    launch, orders = await start(board, 0)
    await orders
    verdict = asyncio.create_task(board.answer(launch, run.checkpoint("t002-e01")))
    await board.result(2, 0)
    await board.release(2)
    assert await verdict is False
