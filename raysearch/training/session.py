"""A loaded model and its data, kept from one trial to the next."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from raysearch.config.spec import Spec
from raysearch.data.cache import Exchange, FeatureCache
from raysearch.data.gendered_words import WordLists
from raysearch.data.utterances import Utterance, cells_of, in_split
from raysearch.fairness.cells import Cells
from raysearch.model.backbone import Backbone
from raysearch.model.backbones import backbone_for
from raysearch.model.composed import Composed
from raysearch.model.encoding import from_cache
from raysearch.model.examples import Examples, filled_cache
from raysearch.model.network import Network
from raysearch.model.task import Task
from raysearch.progress import OnProgress, ignore
from raysearch.training.engine import Engine, EngineFactory, device_for
from raysearch.training.position import Progress
from raysearch.training.state import State, Tensors

STATISTICS_CLIPS = 1024
_SET_ON_A_LIVE_MODEL = {"modality": True, "prompt": True, "max_transcript_tokens": True, "answer_loss": True}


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

    def __init__(
        self,
        utterances: Sequence[Utterance],
        labels: Sequence[str],
        make_engine: EngineFactory,
        on_progress: OnProgress = ignore,
        exchange: Exchange | None = None,
    ) -> None:
        self._splits = {name: in_split(utterances, name) for name in ("train", "dev")}
        self._labels, self._make_engine, self._on_progress = labels, make_engine, on_progress
        self._exchange = exchange
        self._model: Any = None
        self._shape: Any = None
        self._pretrained: Tensors = {}

    def prepare(self, spec: Spec) -> None:
        """Only a change of the model's shape, or of the optimiser, loads the model again."""
        live: Any = _SET_ON_A_LIVE_MODEL | {"lora": {"alpha", "dropout"}}
        shape = (spec.model.model_dump(exclude=live), spec.train.optimizer, spec.resources)
        if shape != self._shape:
            self.close()
        if spec.model != self._model:
            self._prepare_data(spec)
        if shape != self._shape:
            statistics = self._feature_statistics(spec)
            self.engine = self._make_engine(spec, lambda: self._build(statistics), self.train.examples.batch([0]))
            self._shape = shape
            self._pretrained = self.engine.state(Progress()).weights
        self.engine.network.apply_lora(spec.model.lora)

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

    def _prepare_data(self, spec: Spec) -> None:
        self._model = None
        self.backbone = backbone_for(spec.model)
        task = Task.of(self.backbone, self._labels)
        swap, cache = WordLists(spec.data.swap_words).swapped_transcript, None
        if not spec.model.train_encoder:
            cache = self._cache(spec, [*self._splits["train"], *self._splits["dev"]])
        self.train, self.dev = (
            Split(Examples(self.backbone, task, members, cache, swap), cells_of(members, spec.data))
            for members in self._splits.values()
        )
        self._model = spec.model

    def _cache(self, spec: Spec, utterances: Sequence[Utterance]) -> FeatureCache:
        return filled_cache(self.backbone, utterances, device_for(spec), self._on_progress, self._exchange)

    def _feature_statistics(self, spec: Spec) -> Tensors:
        """What a composed model standardises by: the pretrained encoder's features on training clips."""
        if not isinstance(self.backbone, Composed):
            return {}
        train = self._splits["train"]
        sample = train[:: -(-len(train) // STATISTICS_CLIPS)]
        cache = self._cache(spec, sample)
        features = torch.cat([from_cache(cache.get(utterance)) for utterance in sample]).double()
        return {"mean": features.mean(dim=0).float(), "deviation": features.std(dim=0).float() + 1e-5}

    def _build(self, statistics: Tensors) -> Network:
        network = Network(self.backbone)
        for name, value in statistics.items():
            network.parts.projector.get_buffer(name).copy_(value)
        return network
