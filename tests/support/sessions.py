"""Loaded models for tests."""

import json

from raysearch.config.loading import load_spec
from raysearch.corpus.check import check_corpus
from raysearch.corpus.manifest import read_corpus
from tests.support.corpus import ROOT
from tests.support.tiny_models import WORDS

_corpora = {}


def as_flags(settings):
    return [f"--set={key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in settings.items()]


def spec_with(settings):
    return load_spec(ROOT / "search_spaces" / "cpu.yaml", settings)


def utterances_of(spec):
    key = tuple(spec.data.manifest)
    if key not in _corpora:
        _corpora[key] = check_corpus(read_corpus(spec.data), spec.data).utterances
    return _corpora[key]


def prepared_session(spec, engine=None, utterances=None):
    from raysearch.training.engine import TorchEngine
    from raysearch.training.session import Session

    session = Session(utterances or utterances_of(spec), WORDS, engine or TorchEngine)
    session.prepare(spec)
    return session


def lively_state(session, spec):
    """With LoRA's B at 0, A has no gradient and the adapter no effect, and a wrong one would pass."""
    import torch

    state, generator = session.first_state(spec), torch.Generator().manual_seed(1)
    for name in sorted(state.weights):
        if "lora_B" in name:
            state.weights[name] = 0.05 * torch.randn(state.weights[name].shape, generator=generator)
    return state
