"""Fit a search's probes in the driver, if it has their features or is the one to compute them.

Otherwise the trial queue gives them to a worker: the driver of a cluster fetches no weights, and a GPU encodes faster.
"""

import time

from raysearch.corpus.utterances import cross_validated
from raysearch.features.cache import FeatureCache
from raysearch.model.sources.staging import stage
from raysearch.probes.runner import clips_for_probes
from raysearch.progress import OnProgress, Say
from raysearch.results.results import Results
from raysearch.runs.folder import RunFolder
from raysearch.runs.modalities import tries_words
from raysearch.search.policy.probe_search import search_probes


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
        if cache := _features_at_hand(run, is_local, progress):
            search_probes(run, cache, progress, lambda: say(Results(run).first_answer))
    except _OutOfTime:
        pass
    run.write_seconds_spent(time.monotonic() - began)


def _features_at_hand(run: RunFolder, is_local: bool, on_progress: OnProgress) -> FeatureCache | None:
    """Return a cache with all of the probes' features, or None if a worker is to compute them."""
    spec = run.probe_spec
    cache = FeatureCache(stage(spec.model, run.info.labels))
    if not is_local and tries_words(run.info.spec, cross_validated(run.utterances)):
        return None
    if not cache.missing(clips_for_probes(run)):
        return cache
    if not is_local:
        return None
    import torch

    from raysearch.training.probe_features import features_for_probes

    if spec.resources.gpus_per_worker != 0 and torch.cuda.device_count():
        return None
    return features_for_probes(run, on_progress)
