"""Fit a search's probes in the driver, if it has their features or is the one to compute them.

Otherwise the trial queue gives them to a worker: the driver of a cluster fetches no weights, and a GPU encodes faster.
"""

import time

from raysearch.corpus.utterances import cross_validated
from raysearch.features.cache import FeatureCache
from raysearch.model.sources.staging import stage
from raysearch.probes.runner import clips_for_probes, copies_for_probes
from raysearch.progress import OnProgress, Say
from raysearch.results.results import Results
from raysearch.runs.folder import RunFolder
from raysearch.runs.modalities import tries_words
from raysearch.search.policy.probe_search import search_probes
from raysearch.training.probe_inputs import inputs_of_probes


class _OutOfTime(Exception):
    """The search has used `search.max_hours`."""


def fit_probes_in_the_driver(run: RunFolder, is_local: bool, say: Say, on_progress: OnProgress) -> None:
    """Fit the probes. They stay unfitted if a worker is to fit them, or if the search runs out of time."""
    began = time.monotonic() - run.seconds_spent()
    hours = run.info.spec.search.max_hours

    def progress(task: str, done: int, total: int) -> None:
        if hours and time.monotonic() - began > 3600 * hours:
            raise _OutOfTime
        on_progress(task, done, total)

    try:
        if _is_for_the_driver(run, is_local):
            search_probes(run, inputs_of_probes(run, progress), progress, lambda: say(Results(run).first_answer))
    except _OutOfTime:
        pass
    run.write_seconds_spent(time.monotonic() - began)


def _is_for_the_driver(run: RunFolder, is_local: bool) -> bool:
    """Return whether this process has all of the probes' features, or is the one to compute them."""
    spec = run.probe_spec
    if is_local and spec.resources.gpus_per_worker == 0:
        return True
    if not is_local and tries_words(run.info.spec, cross_validated(run.utterances)):
        return False
    cache = FeatureCache(stage(spec.model, run.info.labels))
    if cache.seems_to_hold([*clips_for_probes(run), *copies_for_probes(run)]):
        return True
    if not is_local:
        return False
    import torch

    return not torch.cuda.device_count()
