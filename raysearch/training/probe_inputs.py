"""The inputs of a run's probes, computed in this process where the cache lacks them.

Importing this loads no torch, and a search whose features are all cached never does.
"""

import functools
from collections.abc import Sequence

from raysearch.config.spec import Spec
from raysearch.corpus.lines import Words
from raysearch.corpus.utterances import Utterance
from raysearch.features.cache import FeatureCache
from raysearch.model.sources.staging import stage
from raysearch.probes.runner import ProbeInputs
from raysearch.progress import OnProgress
from raysearch.runs.folder import RunFolder


def inputs_of_probes(run: RunFolder, on_progress: OnProgress) -> ProbeInputs:
    spec = run.probe_spec
    cache = FeatureCache(stage(spec.model, run.info.labels))

    def features_of(clips: list[Utterance]) -> FeatureCache:
        if not cache.missing(clips):
            return cache
        from raysearch.model.backbones import backbone_for
        from raysearch.model.examples import filled_cache
        from raysearch.training.engine import device_for

        return filled_cache(backbone_for(spec.model), clips, device_for(spec), on_progress)

    return ProbeInputs(features_of, functools.partial(read_words, on_progress=on_progress))


def read_words(spec: Spec, clips: Sequence[Utterance], on_progress: OnProgress) -> Words:
    from raysearch.model.backbones import backbone_for
    from raysearch.model.words import words_of
    from raysearch.training.engine import device_for

    return words_of(backbone_for(spec.model), clips, device_for(spec), on_progress)
