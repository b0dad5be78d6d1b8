"""A loaded model and its data, kept from one trial to the next."""

import functools
import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from raysearch.config.spec import Spec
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
from raysearch.model.examples import Examples
from raysearch.model.network import Network
from raysearch.model.prompts import task_for
from raysearch.progress import OnProgress, ignore
from raysearch.training.engine import Engine, EngineFactory, device_for
from raysearch.training.starting_probe import StartingProbes
from raysearch.training.state import State, Tensors
from raysearch.training.trainer_state import Progress

STATISTICS_CLIPS = 1024
_SET_ON_A_LIVE_MODEL = dict.fromkeys(("modality", "prompt", "max_transcript_tokens", "answer_loss", "probe"), True)


@dataclass(frozen=True)
class Split:
    examples: Examples
    cells: Cells


class Session:
    """Everything that a trial's settings reach is set again by `prepare`, so no trial sees the last one's."""

    engine: Engine
    backbone: Backbone
    train: Split
    dev: Split
    fold: Examples | None  # that cross-validation leaves out, and scores

    def __init__(
        self,
        utterances: Sequence[Utterance],
        labels: Sequence[str],
        make_engine: EngineFactory,
        on_progress: OnProgress = ignore,
        exchange: Exchange | None = None,
    ) -> None:
        self._utterances, self._is_split = utterances, False
        self._labels, self._make_engine, self._on_progress = labels, make_engine, on_progress
        self._exchange = exchange
        self._model: Any = None
        self._shape: Any = None
        self._pretrained: Tensors = {}
        self._starting_probes: StartingProbes | None = None

    def use(self, utterances: Sequence[Utterance]) -> None:
        """Other splits, from the next `prepare` on."""
        if utterances is not self._utterances:
            self._utterances, self._is_split = utterances, False

    def prepare(self, spec: Spec) -> None:
        """Only a change of the model's shape, or of the optimiser, loads the model again."""
        live: Any = _SET_ON_A_LIVE_MODEL | {"lora": {"alpha", "dropout"}}
        shape = (spec.model.model_dump(exclude=live), spec.train.optimizer, spec.resources)
        if shape != self._shape:
            self.close()
        if spec.model != self._model:
            self._model, self._is_split = None, False
            self.backbone = backbone_for(spec.model, self._labels)
            self._task = task_for(self.backbone, self._labels)
            self._features, self._model = FeatureCache(self.backbone.encoder_identity()), spec.model
        if not self._is_split:
            self._split(spec)
        if shape != self._shape:
            self.engine = self._make_engine(spec, lambda: Network(self.backbone), self.train.examples.batch([0]))
            self._shape = shape
            self._pretrained = self.engine.state(Progress()).weights
        for name, value in self._statistics.items():
            self.engine.network.parts.projector.get_buffer(name).copy_(value)
        if self.backbone.starts_from_head:
            self._start_from_head(spec)
        self.engine.network.apply_lora(spec.model.lora)

    def _start_from_head(self, spec: Spec) -> None:
        """Rank 0 fits the frozen probe, so that all ranks have the same."""
        engine, fitted = self.engine, {}
        if engine.rank == 0:
            assert self._starting_probes
            fitted = self._starting_probes.buffers(spec)
        for name, buffer in engine.network.root.get_submodule("linear_head").named_buffers("linear_head"):
            buffer.copy_(torch.from_numpy(engine.total(fitted.get(name, np.zeros(buffer.shape, np.float32)))))

    def keep_frozen_probe(self, adapter: Mapping[str, bytes]) -> None:
        """A trial goes on from the very probe that its weights were trained on, wherever that was fitted."""
        stored = adapter_weights(self.backbone, adapter)
        for name, buffer in self.engine.network.root.get_submodule("linear_head").named_buffers("linear_head"):
            buffer.copy_(stored[name])

    def first_state(self, spec: Spec) -> State:
        weights = self._pretrained | self.engine.network.random_weights(spec.train.seed)
        return State(weights)

    def close(self) -> None:
        """Also the way out of a step that was cut short, whose gradients the engine would keep."""
        if self._shape is not None:
            self._shape = None
            self.engine.close()
            del self.engine
            gc.collect()
            torch.cuda.empty_cache()

    def _split(self, spec: Spec) -> None:
        train, dev, fold = (in_split(self._utterances, name) for name in ("train", "dev", SCORED))
        swap = WordLists(spec.data.swap_words).swapped_transcript
        cache = None if spec.model.train_encoder else self._filled(spec, [*train, *dev, *fold])
        self.train, self.dev = (
            Split(Examples(self.backbone, self._task, members, cache, swap), cells_of(members, spec.data))
            for members in (train, dev)
        )
        self.fold = Examples(self.backbone, self._task, fold, cache) if fold else None
        self._starting_probes = None
        if self.backbone.starts_from_head:
            self._starting_probes = StartingProbes(train, self._labels, self._filled(spec, train), self._on_progress)
        self._statistics, self._is_split = self._feature_statistics(spec, train), True

    def _filled(self, spec: Spec, utterances: Sequence[Utterance]) -> FeatureCache:
        return self._fill(self._features, self.backbone, spec, utterances)

    def features_of(self, spec: Spec, utterances: Sequence[Utterance]) -> FeatureCache:
        """For a model that need not be the loaded one."""
        backbone = backbone_for(spec.model, self._labels)
        return self._fill(FeatureCache(backbone.encoder_identity()), backbone, spec, utterances)

    def _fill(
        self, cache: FeatureCache, backbone: Backbone, spec: Spec, utterances: Sequence[Utterance]
    ) -> FeatureCache:
        encoder = functools.partial(FrozenEncoder, backbone, device_for(spec))
        cache.fill(Windows.of(utterances).clips, encoder, self._on_progress, self._exchange)
        return cache

    def _feature_statistics(self, spec: Spec, train: Sequence[Utterance]) -> Tensors:
        """What a new projector standardises by: the pretrained encoder's features on training clips."""
        if self.backbone.hears_as_published:
            return {}
        clips = Windows.of(train).clips
        sample = clips[:: -(-len(clips) // STATISTICS_CLIPS)]
        cache = self._filled(spec, sample)
        features = [self.backbone.for_the_projector(from_cache(cache.get(utterance))) for utterance in sample]
        return self.backbone.feature_statistics(torch.cat(features).double())
