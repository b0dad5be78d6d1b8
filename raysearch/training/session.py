"""A loaded model and its data, kept from one trial to the next."""

import functools
import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raysearch.config.spec import Spec
from raysearch.corpus.altered import training_copies
from raysearch.corpus.folds import SCORED
from raysearch.corpus.gendered_words import WordLists
from raysearch.corpus.utterances import Utterance, cells_of, in_split
from raysearch.corpus.windows import Windows
from raysearch.fairness.cells import Cells
from raysearch.features.cache import Exchange, FeatureCache
from raysearch.model.adapter import adapter_weights
from raysearch.model.backbone import Backbone
from raysearch.model.backbones import backbone_for
from raysearch.model.encoding import FrozenEncoder, from_cache
from raysearch.model.examples import Examples, cached_words
from raysearch.model.network import Network
from raysearch.model.prompts import task_for
from raysearch.progress import OnProgress, ignore
from raysearch.training.engine import Engine, EngineFactory, device_for
from raysearch.training.starting_probe import StartingProbes
from raysearch.training.state import State, Tensors
from raysearch.training.trainer_state import Progress

STATISTICS_CLIPS = 1024  # the most clips that a new projector's statistics are computed from
# The model's settings that can change without loading it again, in the form of pydantic's `exclude`.
_SET_ON_A_LIVE_MODEL: Any = {
    "modality": True,
    "prompt": True,
    "answer_spelling": True,
    "max_transcript_tokens": True,
    "answer_loss": True,
    "probe": True,
    "lora": {"alpha", "dropout"},
}


@dataclass(frozen=True)
class Split:
    examples: Examples
    cells: Cells


class Session:
    """The engine and the data of one worker.

    `prepare` resets everything that a trial's settings affect, so no trial sees what the one before it left.
    """

    engine: Engine
    backbone: Backbone
    train: Split
    dev: Split
    fold: Examples | None  # the fold that cross-validation holds out and scores

    def __init__(
        self,
        utterances: Sequence[Utterance],
        labels: Sequence[str],
        make_engine: EngineFactory,
        on_progress: OnProgress = ignore,
        exchange: Exchange | None = None,
    ) -> None:
        self._utterances = utterances
        self._is_split = False
        self._copies: int | None = None  # that the training split has
        self._labels = labels
        self._make_engine = make_engine
        self._on_progress = on_progress
        self._exchange = exchange
        self._model: Any = None  # the settings that `backbone` was made from
        self._shape: Any = None  # the settings that `engine` was loaded with
        self._pretrained: Tensors = {}
        self._starting_probes: StartingProbes | None = None
        self.times_out_of_memory = 0  # each one makes the steps plan for less memory

    def use(self, utterances: Sequence[Utterance]) -> None:
        """Use these utterances and their splits from the next `prepare` on."""
        if utterances is not self._utterances:
            self._utterances = utterances
            self._is_split = False

    def prepare(self, spec: Spec) -> None:
        """Get ready for a trial. The model is loaded again only if its shape, optimiser or resources have changed."""
        words = (spec.model.reads_words, spec.model.probe.words_layers)
        shape = (spec.model.model_dump(exclude=_SET_ON_A_LIVE_MODEL), words, spec.train.optimizer, spec.resources)
        if shape != self._shape:
            self.close()
        if spec.model != self._model:
            self._model = None
            self._is_split = False
            self.backbone = backbone_for(spec.model, self._labels)
            self._task = task_for(self.backbone, self._labels)
            self._features = FeatureCache(self.backbone.encoder_identity())
            self._model = spec.model
        if not self._is_split or spec.train.copies != self._copies:
            self._split(spec)
        if shape != self._shape:
            self.engine = self._make_engine(spec, lambda: Network(self.backbone), self.train.examples.batch([0]))
            self._shape = shape
            self._pretrained = self.engine.state(Progress()).weights
        for name, value in self._statistics.items():
            self.engine.network.parts.projector.get_buffer(name).copy_(value)
        if self.backbone.starts_from_head:
            self._fit_frozen_probe(spec)
        self.engine.network.apply_lora(spec.model.lora)

    def _fit_frozen_probe(self, spec: Spec) -> None:
        """Put a fitted probe into the network. Only rank 0 fits it, so that all ranks have the same one."""
        engine = self.engine
        fitted: dict[str, np.ndarray] = {}
        if engine.rank == 0:
            assert self._starting_probes
            fitted = self._starting_probes.buffers(spec)
        for name, buffer in engine.network.root.get_submodule("linear_head").named_buffers("linear_head"):
            value = fitted.get(name, np.zeros(buffer.shape, np.float32))  # the other ranks add zeros
            buffer.copy_(torch.from_numpy(engine.total(value)))

    def keep_frozen_probe(self, adapter: Mapping[str, bytes]) -> None:
        """Use the probe stored in an adapter, so that a trial goes on from the one that its weights were trained on."""
        stored = adapter_weights(self.backbone, adapter)
        for name, buffer in self.engine.network.root.get_submodule("linear_head").named_buffers("linear_head"):
            buffer.copy_(stored[name])

    def first_state(self, spec: Spec) -> State:
        """Return the state of a trial before its first step."""
        weights = self._pretrained | self.engine.network.random_weights(spec.train.seed)
        return State(weights)

    def close(self) -> None:
        """Free the model. This also discards the gradients of a step that was cut short, which the engine keeps."""
        if self._shape is not None:
            self._shape = None
            self.engine.close()
            del self.engine
            gc.collect()
            torch.cuda.empty_cache()

    def _split(self, spec: Spec) -> None:
        train = in_split(self._utterances, "train")
        dev = in_split(self._utterances, "dev")
        fold = in_split(self._utterances, SCORED)
        swap = WordLists(spec.data.swap_words).swapped_transcript
        cache = None if spec.model.train_encoder else self._filled(spec, [*train, *dev, *fold])

        copies = training_copies(Windows.of(train).clips, spec.train.copies or 0)
        if cache:
            self._filled(spec, copies)

        def examples(utterances: Sequence[Utterance], copies: Sequence[Utterance] = ()) -> Examples:
            words = cached_words(self.backbone, utterances, device_for(spec), self._on_progress)
            return Examples(self.backbone, self._task, utterances, cache, swap, words=words, copies=copies)

        self.train = Split(examples(train, copies), cells_of(train, spec.data))
        self.dev = Split(examples(dev), cells_of(dev, spec.data))
        self.fold = examples(fold) if fold else None
        self._starting_probes = None
        if self.backbone.starts_from_head:
            features = self._filled(spec, [*train, *copies])
            self._starting_probes = StartingProbes(train, self._labels, features, self._on_progress)
        self._statistics = self._feature_statistics(spec, train)
        self._is_split = True
        self._copies = spec.train.copies

    def _filled(self, spec: Spec, utterances: Sequence[Utterance]) -> FeatureCache:
        return self._fill(self._features, self.backbone, spec, utterances)

    def features_of(self, spec: Spec, utterances: Sequence[Utterance]) -> FeatureCache:
        """Return a cache that holds the utterances' features for the spec's model, which need not be the loaded one."""
        backbone = backbone_for(spec.model, self._labels)
        return self._fill(FeatureCache(backbone.encoder_identity()), backbone, spec, utterances)

    def _fill(
        self, cache: FeatureCache, backbone: Backbone, spec: Spec, utterances: Sequence[Utterance]
    ) -> FeatureCache:
        encoder = functools.partial(FrozenEncoder, backbone, device_for(spec))
        cache.fill(Windows.of(utterances).clips, encoder, self._on_progress, self._exchange)
        return cache

    def _feature_statistics(self, spec: Spec, train: Sequence[Utterance]) -> Tensors:
        """Return the statistics that a new projector standardises by, from the features of some training clips."""
        if self.backbone.hears_as_published:
            return {}
        clips = Windows.of(train).clips
        stride = math.ceil(len(clips) / STATISTICS_CLIPS)
        sample = clips[::stride]
        cache = self._filled(spec, sample)
        features = [self.backbone.for_the_projector(from_cache(cache.get(utterance))) for utterance in sample]
        return self.backbone.feature_statistics(torch.cat(features).double())
