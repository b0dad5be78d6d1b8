"""The loop of a resident worker: load the model once, then take orders until the search ends."""

import time
import traceback
from typing import Any

import ray
import ray.train

from raysearch.errors import UserError
from raysearch.runs.folder import RunFolder
from raysearch.runs.records import TrialEnd
from raysearch.search.board import Answer


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {str(error).strip()[:500]}"


def serve(config: dict[str, Any]) -> None:
    board, group = config["board"], config["group"]
    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    reported = 0.0

    def on_progress(task: str, done: int, total: int) -> None:
        nonlocal reported
        if done == total or time.monotonic() - reported > 0.5:
            reported = time.monotonic()
            board.report.remote(task, done, total)

    try:
        # Here, so that the driver and the controllers, which import this module too, stay light.
        import torch

        from raysearch.training.deepspeed_engine import DeepSpeedEngine
        from raysearch.training.runner import TrialRunner
        from raysearch.training.session import Session

        run = RunFolder(config["run"])
        torch.set_num_threads(run.info.spec.resources.cpus_per_worker)
        runner = TrialRunner(Session(run.utterances, run.info.labels, DeepSpeedEngine, on_progress), run)
    except (ImportError, UserError) as error:  # a restart would meet the same
        ray.get(board.retire.remote(group, describe(error)))
        raise
    if rank == 0:
        ray.get(board.join.remote(group))
    torch.distributed.barrier()

    while order := ray.get(board.next_order.remote(group, rank)):
        answer: Answer
        try:
            answer = runner.advance(order.trial, order.after)
        except Exception as error:
            traceback.print_exc()
            answer = TrialEnd(reason="failed", cause=describe(error))
            if ranks > 1:
                ray.get(board.abandon.remote(group, order, answer))
                raise
        ray.get(board.answer.remote(group, rank, answer))
