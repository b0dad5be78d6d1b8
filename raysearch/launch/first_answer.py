"""A search's first answer: its linear heads, made in the driver while Ray starts."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from raysearch.features.cache import FeatureCache
from raysearch.model.sources.staging import stage
from raysearch.progress import OnProgress, Say
from raysearch.results.results import Results
from raysearch.results.status import is_out_of_time
from raysearch.results.wording import first_answer_text
from raysearch.runs.folder import RunFolder
from raysearch.runs.pins import pinned
from raysearch.training.heads import (
    are_heads_unfinished,
    heads_spec,
    heard_in_a_search,
    lacks_heads,
    record_heads,
    record_out_of_fold,
)


class _Abandoned(Exception):
    """The search has ended first."""


def _fill_on_the_cpu(run: RunFolder, cache: FeatureCache, on_progress: OnProgress) -> bool:
    """Not where the trials have GPUs, whose workers encode faster."""
    import torch

    from raysearch.model.backbones import backbone_for
    from raysearch.model.encoding import FrozenEncoder

    if run.info.spec.resources.gpus_per_worker != 0 and torch.cuda.device_count():
        return False
    encoder = functools.partial(FrozenEncoder, backbone_for(heads_spec(run).model), torch.device("cpu"))
    cache.fill(heard_in_a_search(run), encoder, on_progress)
    return True


@contextlib.contextmanager
def heads_meanwhile(run: RunFolder, is_local: bool, say: Say, on_progress: OnProgress) -> Iterator[None]:
    """The driver of a cluster fetches no weights, so unless it has the features, a worker makes the heads."""
    if not are_heads_unfinished(run):
        yield
        return
    cache = FeatureCache(stage(pinned(run.info.spec, run.info.models).model, run.info.labels))
    ended, abandoned, is_first = threading.Event(), threading.Event(), lacks_heads(run)

    def progress(task: str, done: int, total: int) -> None:
        if abandoned.is_set():
            raise _Abandoned
        on_progress(task, done, total)

    def announce(results: Results) -> None:
        if is_first:
            say(first_answer_text(results.front, results.choice.checkpoint, run.location))

    def work() -> None:
        with cache.reserved():
            is_here = not cache.missing(heard_in_a_search(run)) or (is_local and _fill_on_the_cpu(run, cache, progress))
            if is_here:
                record_heads(run, cache)
        while lacks_heads(run):
            if ended.wait(2):
                return
        # What the training speakers add can only move the choice to the corrected head.
        if is_final := (results := Results(run)).choice.checkpoint == "head":
            announce(results)
        if is_here:
            with cache.reserved():  # or a worker would do the same
                record_out_of_fold(run, cache)
        if not is_final:
            announce(Results(run))

    with ThreadPoolExecutor(1) as thread:
        made = thread.submit(work)
        try:
            yield
            if not is_out_of_time(run):
                ended.set()
                if (fault := made.exception()) and are_heads_unfinished(run):
                    raise fault
        finally:
            ended.set()
            abandoned.set()
