"""The features of a run's probes, computed in this process where the cache lacks them."""

from raysearch.features.cache import FeatureCache
from raysearch.model.backbones import backbone_for
from raysearch.model.examples import filled_cache
from raysearch.probes.runner import clips_for_probes
from raysearch.progress import OnProgress
from raysearch.runs.folder import RunFolder
from raysearch.training.engine import device_for


def features_for_probes(run: RunFolder, on_progress: OnProgress) -> FeatureCache:
    spec = run.probe_spec
    return filled_cache(backbone_for(spec.model), clips_for_probes(run), device_for(spec), on_progress)
